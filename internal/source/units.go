package source

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
)

// This file has what a move's coordinator writes to the tables that Ownership reads.

// RaiseTerm starts a new coordinator's term, after which HoldTerm is false for every earlier one.
// It also returns the shard's routing, which is nil if the shard has taken part in no move.
func (m Metadata) RaiseTerm(ctx context.Context) (term int64, routing *placement.Routing, err error) {
	err = m.own.QueryRow(ctx, `UPDATE {schema}.ownership SET term = term + 1 RETURNING term, routing`).
		Scan(&term, &routing)
	return term, routing, err
}

// HoldTerm tells whether term is the shard's latest. If so, RaiseTerm waits until the transaction has ended.
func (m Metadata) HoldTerm(ctx context.Context, term int64) (latest bool, err error) {
	locked, err := m.own.Exec(ctx, `SELECT FROM {schema}.ownership WHERE term = $1 FOR SHARE`, term)
	return locked.RowsAffected() > 0, err
}

// SetRouting replaces the shard's copy of the placement, and leaves its units alone.
func (m Metadata) SetRouting(ctx context.Context, routing placement.Routing) error {
	return pg.Exec(ctx, m.own, `UPDATE {schema}.ownership SET routing = $1`, routing)
}

// ReplaceUnits replaces the shard's units with these, which are its part of a move that is being opened.
// Each is owned by the side to which the move sends its writes, and is unsettled if those are switched already.
func (s *Shard) ReplaceUnits(ctx context.Context, tx pgx.Tx, move *placement.Move, units []placement.Unit) error {
	var batch pgx.Batch
	batch.Queue(s.Schema.SQL(`DELETE FROM {schema}.units`))
	for _, unit := range units {
		switched := slices.Contains(move.Writes, unit)
		batch.Queue(s.Schema.SQL(`INSERT INTO {schema}.units VALUES ($1, $2, $3, $4, $5, $6)`),
			unit.From, unit.To, unit.Bucket, switched == (unit.To == s.Name), move.ID, !switched)
	}
	return tx.SendBatch(ctx, &batch).Close()
}

// RecordCutover sets whether the shard owns a unit, and marks the unit as unsettled. It is a compare-and-set:
// it changes nothing, and returns false, unless the epoch is later than the one that the shard has for the unit.
func (m Metadata) RecordCutover(
	ctx context.Context, unit placement.Unit, owned bool, epoch int64, barrier schema.Position,
) (recorded bool, err error) {
	set, err := m.own.Exec(ctx, `
		UPDATE {schema}.units SET owned = $4, epoch = $5, barrier = $6, settled = false
		WHERE (source, destination, bucket) = ($1, $2, $3) AND epoch < $5`,
		unit.From, unit.To, unit.Bucket, owned, epoch, barrier)
	return set.RowsAffected() > 0, err
}

// MarkSettled sets UnitOwnership.Settled of some units.
func (s *Shard) MarkSettled(ctx context.Context, tx pgx.Tx, units []placement.Unit) error {
	const sql = `UPDATE {schema}.units SET settled = true WHERE (source, destination, bucket) = ($1, $2, $3)`
	var batch pgx.Batch
	for _, unit := range units {
		batch.Queue(s.Schema.SQL(sql), unit.From, unit.To, unit.Bucket)
	}
	return tx.SendBatch(ctx, &batch).Close()
}
