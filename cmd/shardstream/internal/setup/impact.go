package setup

import (
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// This file tells a DBA what the pipeline means for the shards' other users.

// sampledRelations is how many of a table's shards or tenants an estimate rests on, and samplesAtOnce how many tables
// are sampled together.
const sampledRelations, samplesAtOnce = 4, 4

// addImpact adds to the plan's notes what REPLICA IDENTITY FULL costs each table, and the flag that pg_dump needs.
func (p *Plan) addImpact(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, pipeline.RequestTimeout)
	defer cancel()
	tables := lists.Keys(p.relations)
	notes, sizes := make([]string, len(tables)), make([]source.RowSize, len(tables))
	_ = parallel.Each(tables, samplesAtOnce, func(table string) error { // a failure becomes the note
		i, _ := slices.BinarySearch(tables, table)
		sizes[i], notes[i] = estimateWAL(ctx, p.relations[table])
		return nil
	})
	for i, table := range tables {
		p.Notes = append(p.Notes, "table "+table+": "+notes[i])
		full := lists.Filter(p.relations[table], func(r shardRelation) bool { return !r.KeyOnly() })
		if sizes[i].IsLarge() && len(full) > 0 {
			fix := "give it replica_identity: key"
			if index := full[0].KeyIndexFix(); index != "" {
				fix = "on each shard run " + index + ", and " + fix
			}
			full[0].plan.warn("table %s: it has large values, which REPLICA IDENTITY FULL writes to the WAL with "+
				"every update, even if they are unchanged or excluded: %s", table, fix)
		}
	}
	p.Notes = append(p.Notes, "a role that may read only the application's tables has to give pg_dump "+
		"--exclude-schema='shardstream_*'")
}

// estimateWAL samples some of a table's relations.
func estimateWAL(ctx context.Context, relations []shardRelation) (total source.RowSize, note string) {
	sampled := 0
	for i := 0; i < len(relations); i += (len(relations) + sampledRelations - 1) / sampledRelations {
		size, err := relations[i].plan.shard.SampleRowSize(ctx, relations[i].Shape)
		if err != nil {
			return total, fmt.Sprintf("its WAL could not be estimated: %v", pg.WithoutValues(err))
		}
		total, sampled = total.Add(size), sampled+1
	}
	if total.Rows == 0 {
		return total, "it has no rows from which to estimate its WAL"
	}
	note = "REPLICA IDENTITY FULL adds"
	if !slices.ContainsFunc(relations, func(r shardRelation) bool { return !r.KeyOnly() }) {
		note = "it is streamed by its key; REPLICA IDENTITY FULL would add"
	}
	note += " about " + humanize.Bytes(uint64(total.Mean())) + " of WAL to each update and delete"
	if changes := total.Changes * int64(len(relations)) / int64(sampled); changes > 0 {
		note += fmt.Sprintf(", or %s for the %s that the shards' statistics have counted",
			humanize.Bytes(uint64(changes*total.Mean())), humanize.Comma(changes))
	}
	return total, note
}

// checkPublicationsOfAll warns of a publication that will have the pipeline's own tables too. A native subscriber stops
// at the first change to a table that it lacks.
func (s *shardPlan) checkPublicationsOfAll(ctx context.Context) error {
	names, err := pg.Column[string](ctx, s.shard,
		`SELECT pubname::text FROM pg_publication WHERE puballtables AND pubname <> $1 ORDER BY 1`, s.shard.Schema.Name)
	for _, name := range names {
		s.warn("publication %s is FOR ALL TABLES, so it gets the tables of the schemas shardstream_* too, and a "+
			"Postgres subscription to it stops at a table that it lacks: have it list the application's tables or "+
			"schemas, or create those tables on the subscriber first, as `setup --dry-run` prints them", name)
	}
	return err
}
