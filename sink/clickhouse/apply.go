package clickhouse

import (
	"cmp"
	"context"
	"slices"

	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// Apply stores each view's work, and then the checkpoints.
func (t *Target) Apply(ctx context.Context, batch *sink.Batch) error {
	// This stops a writer that another has overtaken. The check and the writes are not atomic,
	// but a writer that slips through does no harm, since its versions are the older ones.
	revisions, err := t.readCheckpoints(ctx, "''")
	if err == nil && t.config.Replicated && managed.CheckRevisions(revisions, batch.Checkpoints) != nil {
		revisions, err = t.Checkpoints(ctx) // this replica may have yet to get the last batch's
	}
	if err := cmp.Or(err, managed.CheckRevisions(revisions, batch.Checkpoints)); err != nil {
		return err
	}
	if len(batch.Work) > 0 {
		if err := t.applyWork(ctx, batch.Work); err != nil {
			return err
		}
	}
	return t.writeCheckpoints(ctx, batch.Checkpoints)
}

func (t *Target) applyWork(ctx context.Context, works []*sink.Work) error {
	// Few views have dead letters, and knowing which spares the others the statements that clear them.
	var withDeadLetters []string
	query := "SELECT groupUniqArray(view) FROM " + t.table(deadLettersTable) + " FINAL WHERE _deleted = 0"
	if err := t.one(ctx, query, &withDeadLetters); err != nil {
		return err
	}
	return managed.EachView(ctx, "table", works, func(ctx context.Context, work *sink.Work) error {
		return t.applyView(ctx, work, slices.Contains(withDeadLetters, work.View.ID()))
	})
}

func (t *Target) applyView(ctx context.Context, work *sink.Work, hasDeadLetters bool) error {
	p := work.Pack.(*pack)
	if err := p.insert(ctx); err != nil {
		return err
	}
	hasDeadLetters = hasDeadLetters || p.rejected.reasons.rows > 0
	if hasDeadLetters {
		if err := t.updateDeadLetters(ctx, p); err != nil {
			return err
		}
	}
	if len(work.Sweeps) == 0 {
		return nil
	}
	return t.sweepView(ctx, work, hasDeadLetters)
}

func (t *Target) sweepView(ctx context.Context, work *sink.Work, hasDeadLetters bool) (err error) {
	st := t.knownStorageTable(work.View) // its key columns never change
	if st == nil {
		if st, err = t.readStorageTable(ctx, work.View); err != nil {
			return err
		}
	}
	table, keys := storageName(work.View), list(st.keyColumns(), column.sql)
	for _, group := range managed.ByRegions(work.Sweeps) {
		s, regions := mergeSweeps(group), group[0].Regions
		if filter, exact := st.regionsSQL(regions); exact {
			err = t.sweep(ctx, s, table, keys, filter)
		} else {
			err = t.sweepListed(ctx, s, regions, table, keys, filter, st.identitySQL(st.regionKeyTypes(regions)))
		}
		if err != nil {
			return err
		}
		ofView := "view = " + literal(work.View.ID())
		switch {
		case !hasDeadLetters:
		case len(regions) == 0:
			err = t.sweep(ctx, s, deadLettersTable, "view, identity", ofView)
		default:
			err = t.sweepListed(ctx, s, regions, deadLettersTable, "view, identity", ofView, "identity")
		}
		if err != nil {
			return err
		}
	}
	return nil
}
