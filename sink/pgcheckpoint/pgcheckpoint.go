// Package pgcheckpoint keeps a target's checkpoints in Postgres, in the same transaction as its rows.
package pgcheckpoint

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/sink"
)

const fenced = "SS001"

// Migration creates the checkpoints in a target's schema.
const Migration = `
CREATE TABLE {schema}.checkpoints (part integer PRIMARY KEY, revision bigint NOT NULL, ledger text NOT NULL)
    WITH (fillfactor = 20);
-- A batch counts only on top of the one before it. That fences a stale writer, and notices a store that lost commits.
CREATE FUNCTION {schema}.checkpoint(part_ integer, revision_ bigint, ledger_ text, follows boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE {schema}.checkpoints SET revision = revision_, ledger = ledger_
    WHERE part = part_ AND (revision = revision_ - 1 OR revision < revision_ AND NOT follows);
    IF NOT FOUND AND (revision_ = 1 OR NOT follows) THEN
        INSERT INTO {schema}.checkpoints VALUES (part_, revision_, ledger_) ON CONFLICT DO NOTHING;
    END IF;
    IF NOT FOUND THEN
        RAISE 'the checkpoint of partition % has moved', part_ USING ERRCODE = '` + fenced + `';
    END IF;
END $$;
`

// Read gives the stored checkpoints.
func Read(ctx context.Context, db pg.Querier, schema pg.Schema) ([]sink.Checkpoint, error) {
	rows, err := pg.All[sink.Checkpoint](ctx, db,
		schema.SQL(`SELECT part, revision, ledger, false FROM {schema}.checkpoints`))
	if err != nil {
		return nil, err
	}
	return join(rows, schema)
}

// Queue adds the compare-and-set of some checkpoints to a transaction. Queue it before the rows,
// so that a stale writer touches none. Partitions are locked in order, so that two writers cannot deadlock.
func Queue(statements *pgx.Batch, schema pg.Schema, checkpoints []sink.Checkpoint) {
	var parts []int32
	var revisions []int64
	var ledgers pg.TextArray
	follows, shared := true, partRows{progress: map[string]int{}}
	byPartition := func(a, b sink.Checkpoint) int { return a.Partition - b.Partition }
	for _, c := range slices.SortedFunc(slices.Values(checkpoints), byPartition) {
		parts, revisions = append(parts, int32(c.Partition)), append(revisions, c.Revision)
		ledgers.Add(shared.split(c))
		follows = follows && c.Follows
	}
	statements.Queue(schema.SQL(`SELECT count({schema}.checkpoint(p, r, l, $4))
		FROM unnest($1::integer[], $2::bigint[], $3::text[]) u(p, r, l)`),
		parts, revisions, &ledgers, follows)
	shared.queue(statements, schema)
}

// Err turns the error of such a transaction into a target's: sink.ErrFenced, or one that quotes no value.
func Err(err error) error {
	if pg.Is(err, fenced) {
		return sink.ErrFenced
	}
	return pg.WithoutValues(err)
}
