package fence

import (
	"context"
	"strings"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
)

// A move's copy and its clean-up carry one pipeline's skip signal. Another pipeline on the same tables would take them
// for the application's changes, and remove the moved rows from its targets. A paused one only notes which tables are
// written, and backfills those when it resumes. So a move and another pipeline's stream exclude each other.

const ownPrefix = "shardstream_"

// InspectOthers finds the other pipelines that stream or fence any of the tables on a shard.
func InspectOthers(
	ctx context.Context, shard *source.Shard, shapes []*source.Shape,
) (found precondition.Failures, err error) {
	tables := source.LeafOIDs(shapes...)
	for _, shape := range shapes {
		tables = append(tables, shape.OID)
	}
	// A paused shard's publication has no updates.
	others, err := pg.All[struct {
		Name, Table string
		Fences      bool
	}](ctx, shard, `
		SELECT substr(name, length($3) + 1), min(relation::regclass::text), fences FROM (
			SELECT pubname::text, prrelid, false FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
			WHERE pubupdate AND EXISTS (SELECT FROM pg_namespace WHERE nspname = pubname)
			UNION ALL SELECT substring(tgname::text, '^~(.*)_insert$'), tgrelid, true FROM pg_trigger
		) other(name, relation, fences)
		WHERE relation = ANY ($1) AND name <> $2 AND starts_with(name, $3) GROUP BY name, fences ORDER BY 1, 3`,
		tables, shard.Schema.Name, ownPrefix)
	for _, other := range others {
		found.Add(precondition.MoveOnlyPipeline, !other.Fences,
			"pipeline "+other.Name+" captures table "+other.Table+" too, "+
				"and would lose the moved rows from its targets",
			"run its `shardstream shard pause` for each shard of the move, and resume them once the move is closed; "+
				"or give its targets to this pipeline")
		found.Add(precondition.MoveOnlyPipeline, other.Fences,
			"pipeline "+other.Name+" has a fence of its own on table "+other.Table+
				", which would refuse the moved rows",
			"make the move with that pipeline, or run its `shardstream teardown --yes --drop-fence`")
	}
	return found, err
}

// InspectOtherMoves probes a shard that the pipeline is about to stream. It finds the other pipelines that are copying
// a move's rows there.
func InspectOtherMoves(ctx context.Context, shard *source.Shard) (found precondition.Failures, err error) {
	const replicaPrefix = ownPrefix + "_replica_"
	others, err := pg.Column[string](ctx, shard, `
		SELECT substr(nspname, length($1) + 1) FROM pg_namespace
		WHERE starts_with(nspname, $1) AND nspname <> $1 || $2`,
		replicaPrefix, strings.TrimPrefix(shard.Schema.Name, ownPrefix))
	for _, other := range others {
		found.Add(precondition.MoveOnlyPipeline, true,
			"pipeline "+other+" has a move open here, whose copies this one would take for the application's rows",
			"finish or cancel that move first")
	}
	return found, err
}
