package conflict

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// maxStoredRows is how many identities of one finding are stored and rechecked.
const maxStoredRows = 2000

// findingKey identifies one of a shard's findings.
type findingKey struct {
	Table string
	Kind  Kind
	Other string
}

// storedFinding is a row of the shard's conflicts table.
type storedFinding struct {
	findingKey
	Identities textList
	// More is set if Identities may leave rows out.
	More bool
}

// add returns the finding with more identities. If they are too many to store, it prefers one from each shard key.
func (r storedFinding) add(identities []string) storedFinding {
	all := lists.Union(r.Identities.texts(), identities)
	if len(all) > maxStoredRows {
		var firsts []string
		for _, rows := range byKey(all) {
			firsts = append(firsts, rows[0])
		}
		slices.Sort(firsts)
		all = lists.Union(append(firsts, without(all, firsts...)...)[:maxStoredRows])
		r.More = true
	}
	r.Identities = listOf(all)
	return r
}

func (r storedFinding) finding(cfg *config.Config, shard string) Finding {
	f := Finding{Kind: r.Kind, Table: r.Table, Shard: shard, Other: r.Other, AtLeast: r.More}
	// A differing copy is stored by the shard with the captured copy. A collision names its shards in order, so that
	// both report the same finding.
	if r.Kind == DifferingCopy || r.Kind == Collision && r.Other < shard {
		f.Shard, f.Other = r.Other, shard
	}
	entry, _ := cfg.Table(r.Table)
	f.PerSchema, f.Replicated = entry.Schemas != "", entry.Replicate
	for _, identity := range r.Identities.texts() {
		f.Add(identity)
	}
	return f
}

// readFindings returns none for a shard that is not set up, or whose capture has yet to migrate its schema.
func readFindings(ctx context.Context, shard *source.Shard) ([]storedFinding, error) {
	stored, err := pg.All[storedFinding](ctx, shard.Schema.On(shard), `
		SELECT table_name, kind, other, identities, more FROM {schema}.conflicts ORDER BY 1, 2, 3`)
	return stored, pg.IgnoreMissing(err)
}

// addToFinding adds identities to a finding, and creates the finding if it is new.
func (w *Worker) addToFinding(ctx context.Context, key findingKey, identities []string) error {
	if len(identities) == 0 {
		return nil
	}
	known := w.findings[key]
	return w.save(ctx, storedFinding{key, known.Identities, known.More}.add(identities))
}

// save stores a finding, or clears it if it has no rows.
func (w *Worker) save(ctx context.Context, r storedFinding) error {
	known, existed := w.findings[r.findingKey]
	log := w.Log.With().Str("table", r.Table).Str("kind", string(r.Kind)).Str("other", r.Other).Logger()
	if len(r.Identities) == 0 {
		err := pg.Exec(ctx, w.Notes.db, `
			DELETE FROM {schema}.conflicts WHERE (table_name, kind, other) = ($1, $2, $3)`, r.Table, r.Kind, r.Other)
		if err == nil {
			delete(w.findings, r.findingKey)
			log.Info().Msg("a conflict between shards is gone")
		}
		return err
	}
	if slices.Equal(known.Identities, r.Identities) && known.More == r.More {
		return nil
	}
	err := pg.Exec(ctx, w.Notes.db, `
		INSERT INTO {schema}.conflicts VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (table_name, kind, other) DO UPDATE SET identities = $4, more = $5`,
		r.Table, r.Kind, r.Other, r.Identities, r.More)
	if err != nil {
		return err
	}
	if !existed {
		log.Warn().Msg("found a conflict between shards; `shardstream status` names the rows and the fix")
	}
	w.findings[r.findingKey] = r
	return nil
}
