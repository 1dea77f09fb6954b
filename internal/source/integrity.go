package source

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
)

// The fixes of the failures that need no operator.
const (
	mend            = "`shardstream run` mends that by itself"
	mendAndBackfill = "`shardstream run` mends that by itself, and backfills"
)

// Integrity is the state of what the whole shard's stream rests on: the publication, and the pipeline's own tables and
// functions.
//
// If any of these may have lost a change or a signal, the repair begins by dropping the slot. That is durable evidence,
// so capture starts an era whenever it crashes. No progress record in the old WAL is published. And creating the next
// slot waits for the open transactions, whose writes neither the stream nor a backfill would otherwise have.
type Integrity struct {
	// Mendable is what Mend, or the statements of RepairSQL, would put right. Lasting takes an operator.
	Mendable, Lasting precondition.Failures
	// Fatal, if set, keeps the shard from being either captured or set up.
	Fatal error

	format, serverVersion int
	// captured is set once the shard has had an era, and routed once it has taken part in a move.
	captured, routed, paused, hasSlot bool
	// lossy is set if a change or a signal may have been lost.
	lossy bool
	// schemaRepairs and publicationRepairs are statements. remake is set if the latter make a new, empty publication.
	schemaRepairs, publicationRepairs []string
	remake                            bool
	// now is the present seal. stored is nil if capture has stored none, and canStore is unset before the migration.
	now      seal
	stored   *seal
	canStore bool
}

// sealMigration makes room for a seal. A later migration that replaces a sealed function must set it to NULL.
const sealMigration = `
ALTER TABLE {schema}.state ADD COLUMN seal jsonb;
`

// seal shows a change that was undone between two looks, or while capture was down. Capture stores it once it has found
// all in order.
type seal struct {
	// Publication has the OID and xmin of the publication's row, and the OID of the signals table's membership. Adding
	// or dropping another table changes none of them, and neither does a comment or a vacuum.
	Publication string `json:"publication"`
	// Functions is from the xmin of the signalling functions' rows in pg_depend. CREATE OR REPLACE writes those again,
	// while GRANT changes only the row in pg_proc.
	Functions string `json:"functions"`
	// Queued is set once the queue of backfills has had an entry. Its latest entry is never deleted.
	Queued bool `json:"queued"`
}

// Inspect probes the shard. On one that is not set up it finds a publication to create, which is no failure.
func (s *Shard) Inspect(ctx context.Context) (i *Integrity, err error) {
	i = &Integrity{}
	if i.format, err = s.Schema.Version(ctx, s.pool); pg.IgnoreNoRows(err) != nil {
		return nil, err
	}
	if i.serverVersion, err = s.ServerVersion(ctx); err != nil {
		return nil, err
	}
	// The stored seal is read before the present one, since capture may be storing a later one meanwhile.
	err = s.own.QueryRow(ctx, `
		SELECT era > 0, paused, to_jsonb(s) ? 'seal', to_jsonb(s) -> 'seal',
		       EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database())
		FROM {schema}.state s`, s.Slot).Scan(&i.captured, &i.paused, &i.canStore, &i.stored, &i.hasSlot)
	switch {
	case pg.IgnoreNoRows(pg.IgnoreMissing(err)) != nil:
		return nil, err
	case i.format == 0 && !pg.Missing(err):
		// An uncommitted setup is invisible as a whole, so only one that has just committed could look like this.
		if i.format, _ = s.Schema.Version(ctx, s.pool); i.format == 0 {
			i.Fatal = s.formatLost(errors.Is(err, pgx.ErrNoRows))
			return i, nil
		}
	}
	i.Mendable.Add(precondition.OwnSchema, i.format > 0 && (pg.Missing(err) || errors.Is(err, pgx.ErrNoRows)),
		"table "+s.Schema.Name+".state has been dropped or emptied", "%v", pg.ErrNotSetUp)
	for _, probe := range []func(context.Context, *Integrity) error{
		s.inspectTables, s.inspectFunctions, s.inspectPublication,
	} {
		if err := probe(ctx, i); err != nil {
			return nil, fmt.Errorf("inspect schema %s and its publication: %w", s.Schema.Name, err)
		}
	}
	i.compareSeals(s.Schema.Name)
	if i.Fatal != nil {
		return i, nil
	}
	return i, s.inspectRoomForSlot(ctx, i)
}

// formatLost explains a schema whose table format has no row. If the table state has none either, it is a copy.
func (s *Shard) formatLost(stateIsEmpty bool) error {
	if stateIsEmpty {
		return precondition.OwnSchema.Failed(
			"the tables of schema "+s.Schema.Name+" are empty, as in a copy that `pg_dump -s` made of a live shard",
			"for a new shard, start from an empty database and run `shardstream shard init %s --from SHARD`; "+
				"or run %s and %v", s.Name, s.Schema.Drop(), pg.ErrNotSetUp)
	}
	return precondition.OwnSchema.Failed("table "+s.Schema.Name+".format has been dropped or emptied",
		"restore it, or run %s and %v", s.Schema.Drop(), pg.ErrNotSetUp)
}

// lost records a failure under which a change or a signal may have been lost, if it is broken.
func (i *Integrity) lost(p *precondition.Precondition, broken bool, cause string) {
	i.Mendable.Add(p, broken, cause, mendAndBackfill)
	i.lossy = i.lossy || broken
}

// compareSeals finds what has been undone. That does not matter without a slot: either the next era is backfilled
// anyway, or the shard is paused and its guards see every write.
func (i *Integrity) compareSeals(name string) {
	if i.stored == nil || i.lossy || !i.hasSlot {
		return
	}
	i.lost(precondition.PublicationUnaltered, i.stored.Publication != i.now.Publication,
		"publication "+name+" was altered, so changes may be lost")
	i.lost(precondition.OwnFunctions, i.stored.Functions != i.now.Functions,
		"function signal or skip in schema "+name+" was replaced, so signals may be lost")
	i.lost(precondition.OwnTables, i.stored.Queued && !i.now.Queued,
		"table "+name+".backfills was emptied, so backfills may be lost")
}

// RemakesPublication tells whether RepairSQL leaves a publication with no table in it, and no slot.
func (i *Integrity) RemakesPublication() bool { return i.remake }

// DropsSlot tells whether the statements of RepairSQL must be preceded by DropSlotSQL.
func (i *Integrity) DropsSlot() bool { return i.remake || i.lossy && len(i.schemaRepairs) > 0 }

// RepairSQL lists the statements that mend the shard, with the pending migrations in their place among them.
func (i *Integrity) RepairSQL(migrations string) []string {
	return slices.Concat(i.schemaRepairs, []string{migrations}, i.publicationRepairs)
}

// Mend puts right what it can, stores the seal, and returns what it has found. If changes may have been lost, the shard
// is left with no slot. The caller must hold the shard's reader lock, unless the shard is paused.
func (s *Shard) Mend(ctx context.Context) (mended precondition.Failures, err error) {
	i, err := s.Inspect(ctx)
	switch {
	case err != nil:
		return nil, err
	case i.Fatal != nil:
		return nil, i.Fatal
	case i.remake && !i.captured:
		// Setup may be under way, and about to create it.
		return nil, fmt.Errorf("publication %s is missing: %w", s.Schema.Name, pg.ErrNotSetUp)
	case len(i.Mendable) == 0:
		return nil, s.storeSeal(ctx, i)
	}
	mended, statements := i.Mendable, i.RepairSQL("")
	if i.lossy {
		statements = slices.Insert(statements, 0, s.DropSlotSQL())
	}
	for _, sql := range statements {
		if err := pg.Exec(ctx, s.pool, sql); err != nil {
			err = fmt.Errorf("%s, and mending that failed: %w", mended[0].Cause, err)
			return nil, errors.Join(err, i.Lasting.Err())
		}
	}
	if i, err = s.Inspect(ctx); err != nil {
		return nil, err
	}
	if err := i.err(); err != nil {
		return nil, err
	}
	return mended, s.storeSeal(ctx, i)
}

// RequireIntact fails if Mend has work to do. It is for the shard's reader, which must then end its session.
func (s *Shard) RequireIntact(ctx context.Context) error {
	i, err := s.Inspect(ctx)
	if err != nil {
		return err
	}
	if err := i.err(); err != nil {
		return err
	}
	return s.storeSeal(ctx, i)
}

func (i *Integrity) err() error { return errors.Join(i.Fatal, i.Mendable.Err()) }

func (s *Shard) storeSeal(ctx context.Context, i *Integrity) error {
	if !i.canStore || i.stored != nil && *i.stored == i.now {
		return nil
	}
	return pg.Exec(ctx, s.own, `UPDATE {schema}.state SET seal = $1`, i.now)
}
