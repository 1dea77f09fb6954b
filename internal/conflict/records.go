package conflict

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// maxRecorded is how many rows of one finding are remembered, and looked at again.
const maxRecorded = 2000

// subject is what a finding of one shard is about.
type subject struct {
	Table string
	Kind  Kind
	Other string
}

// record is a finding as its shard stores it.
type record struct {
	subject
	Identities list
	// More is set if Identities may leave rows out.
	More bool
}

// add gives the record with more rows. If they are too many, it first keeps one of each shard key.
func (r record) add(identities []string) record {
	all := union(r.Identities.texts(), identities)
	if len(all) > maxRecorded {
		var firsts []string
		for _, rows := range byKey(all) {
			firsts = append(firsts, rows[0])
		}
		slices.Sort(firsts)
		r.More, all = true, union(append(firsts, without(all, firsts...)...)[:maxRecorded])
	}
	r.Identities = listOf(all)
	return r
}

func (r record) finding(cfg *config.Config, shard string) Finding {
	other := r.Other
	if r.Kind == DifferingCopy {
		shard, other = other, shard // the shard with the captured copy stores it
	}
	entry, _ := cfg.Table(r.Table)
	f := NewFinding(r.Kind, &schema.Table{Name: r.Table}, shard, other)
	f.PerSchema, f.Replicated, f.AtLeast = entry.Schemas != "", entry.Replicate, r.More
	for _, identity := range r.Identities.texts() {
		f.Add(identity)
	}
	return f
}

// readRecords gives none for a shard that is not set up, or whose capture has yet to add this package's tables.
func readRecords(ctx context.Context, shard *source.Shard) ([]record, error) {
	records, err := pg.All[record](ctx, shard, shard.Schema.SQL(`
		SELECT table_name, kind, other, identities, more FROM {schema}.conflicts ORDER BY 1, 2, 3`))
	return records, unlessMissing(err)
}

func unlessMissing(err error) error {
	if pg.Missing(err) {
		return nil
	}
	return err
}

// found adds rows to a finding, which it starts if need be.
func (w *Worker) found(ctx context.Context, about subject, identities []string) error {
	if len(identities) == 0 {
		return nil
	}
	known := w.records[about]
	return w.save(ctx, record{about, known.Identities, known.More}.add(identities))
}

// save stores a finding, or clears it if it has no rows.
func (w *Worker) save(ctx context.Context, r record) error {
	shard := w.Notes.shard
	known, existed := w.records[r.subject]
	log := w.Log.With().Str("table", r.Table).Str("kind", string(r.Kind)).Str("other", r.Other).Logger()
	if len(r.Identities) == 0 {
		_, err := shard.Exec(ctx, shard.Schema.SQL(`
			DELETE FROM {schema}.conflicts WHERE (table_name, kind, other) = ($1, $2, $3)`), r.Table, r.Kind, r.Other)
		if err == nil {
			delete(w.records, r.subject)
			log.Info().Msg("a conflict between shards is gone")
		}
		return err
	}
	if slices.Equal(known.Identities, r.Identities) && known.More == r.More {
		return nil
	}
	_, err := shard.Exec(ctx, shard.Schema.SQL(`
		INSERT INTO {schema}.conflicts VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (table_name, kind, other) DO UPDATE SET identities = $4, more = $5`),
		r.Table, r.Kind, r.Other, r.Identities, r.More)
	if err != nil {
		return err
	}
	if !existed {
		log.Warn().Msg("found a conflict between shards; `shardstream status` names the rows and the fix")
	}
	w.records[r.subject] = r
	return nil
}
