// Package replica is the target that writes other shards' rows into a shard's own tables. A move uses it to copy rows,
// and the reshard role to replicate reference tables. Start with write.go.
//
// A replica holds every column of every row that it takes. Filters and masks never apply to it, because a move deletes
// the originals.
//
// Its transactions carry the skip signal, so no other target sees them. They run with session_replication_role =
// replica, which suspends foreign keys and the application's triggers. The source shard has already checked the keys
// and fired the triggers, and what the triggers wrote there is in the stream too.
package replica

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/pgcheckpoint"
)

// The kinds of replica. A target is named <kind>.<shard>.
const (
	// MoveKind holds the copies of moving keys.
	MoveKind = "replica"
	// ReferenceKind keeps reference tables equal to the shard that they are captured from.
	ReferenceKind = "reference"
)

// batchBytes is small, because a cutover has to wait for the batch that is being written.
const batchBytes = 2 << 20

var migrations = []string{pgcheckpoint.Migration + `
CREATE TABLE {schema}.label (label text NOT NULL);
-- The application's tables have no room for the versions that a sweep goes by.
CREATE TABLE {schema}.versions (
    table_name text, identity text, version bigint NOT NULL, PRIMARY KEY (table_name, identity));
`}

// Schema returns the Postgres schema that holds the bookkeeping of one kind of replica on a shard.
func Schema(cfg *config.Config, kind string) pg.Schema {
	return pg.Schema{Name: "shardstream__" + kind + "_" + cfg.Name, Migrations: migrations}
}

// Contents is what a replica holds.
type Contents struct {
	Kind string
	// Label distinguishes this replica from earlier ones of its kind on the shard. A writer that finds another label
	// stored stops with ErrReplaced.
	Label  string
	Tables []string
	// Takes selects changes by their source shard and Change.Key.
	Takes func(source string, key []byte) bool
	// UnitOf returns the unit of a moving shard key. Only a move's replica needs it.
	UnitOf func(key string) (placement.Unit, bool)
	// PartitionOf returns the Kafka partition of a record key. Only a replica of reference tables needs it, to
	// recognise the sweeps of a table's own partition.
	PartitionOf func(key []byte) int
}

// Replica is a sink.Target on one shard.
type Replica struct {
	Contents
	config *config.Config
	shard  *source.Shard
	db     *pgxpool.Pool
	schema pg.Schema
	// statements is cleared after any failed write, since the cause may be that the shard's table was altered.
	statements managed.Bindings[*statements]
	backfilled atomic.Int64
	// filling is nil except between StartFilling and EndFilling.
	filling atomic.Pointer[filling]
}

// Open connects on demand.
func Open(cfg *config.Config, shard *source.Shard, contents Contents) (*Replica, error) {
	// A cutover relies on these rows, so they must be as durable as the application's.
	settings, err := pg.Config(shard.URL, map[string]string{"synchronous_commit": "on", "lock_timeout": "5s"})
	if err != nil {
		return nil, err
	}
	register := settings.AfterConnect
	settings.MaxConns = 2
	settings.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		err := pg.Exec(ctx, conn, `SET session_replication_role = replica`)
		return errors.Join(explainPrivilege(err, conn.Config().User), register(ctx, conn))
	}
	db, err := pgxpool.NewWithConfig(context.Background(), settings)
	return &Replica{Contents: contents, config: cfg, shard: shard, db: db, schema: Schema(cfg, contents.Kind)}, err
}

// CheckPrivilege makes sure that a replica could write to the shard, or names the grant that it lacks.
func CheckPrivilege(ctx context.Context, shard *source.Shard) error {
	err := pg.Exec(ctx, shard, `SELECT set_config('session_replication_role', 'replica', true)`)
	return explainPrivilege(err, shard.Role())
}

func explainPrivilege(err error, role string) error {
	if !pg.Is(err, pg.InsufficientPrivilege) {
		return err
	}
	return source.Problem{
		Cause: "this role may not suspend foreign keys and triggers, as a replica must",
		Fix: "GRANT SET ON PARAMETER session_replication_role TO " + pg.Ident(role) +
			" (before Postgres 15, only a superuser may)",
	}
}

// Close closes its connections.
func (r *Replica) Close() { pg.Close(r.db) }

// createSQL creates the replica's bookkeeping, in place of an earlier replica's. It leaves the shard's rows alone.
func (r *Replica) createSQL() string {
	return r.schema.Drop() + ";\n" + r.schema.Create() +
		r.schema.SQL("\nINSERT INTO {schema}.label VALUES (") + pg.Literal(r.Label) + ")"
}

// checkFormat refuses the bookkeeping of a newer release. One that records no format has the first.
func (r *Replica) checkFormat(ctx context.Context) error {
	_, err := r.schema.Pending(ctx, r.shard)
	return err
}

// Create starts the replica anew, from one checkpoint for each partition. The revision must be above any that an
// earlier replica has stored, so that a writer of that one is fenced out.
func (r *Replica) Create(ctx context.Context, tx pgx.Tx, states []*checkpoint.State, revision int64) error {
	if _, err := tx.Exec(ctx, r.createSQL()); err != nil {
		return err
	}
	var checkpoints []sink.Checkpoint
	for partition, state := range states {
		state.Views = append(state.Views, lists.Map(r.views(), sink.View.ID)...)
		checkpoints = append(checkpoints, sink.Checkpoint{
			Partition: partition, Revision: revision, Ledger: state.JSON(),
		})
	}
	var batch pgx.Batch
	pgcheckpoint.Queue(&batch, r.schema, checkpoints)
	return tx.SendBatch(ctx, &batch).Close()
}

// Backfilled counts the rows of backfills that it has committed since it was opened.
func (r *Replica) Backfilled() int64 { return r.backfilled.Load() }

// Name implements sink.Target.
func (r *Replica) Name() string { return r.Kind + "." + r.shard.Name }

// Pace implements sink.Target.
func (r *Replica) Pace() sink.Pace {
	return sink.Pace{MaxBytes: batchBytes, TakesPartial: true, Selects: r.Takes}
}

// ErrReplaced means that the shard does not hold this replica's bookkeeping.
var ErrReplaced = errors.New("the replica has been removed or replaced")

// Views implements sink.Target.
func (r *Replica) Views(ctx context.Context) ([]sink.View, error) {
	label, err := pg.Value[string](ctx, r.schema.On(r.shard), `SELECT label FROM {schema}.label`)
	if pg.Missing(err) || err == nil && label != r.Label {
		err = fmt.Errorf("shard %s: %w", r.shard.Name, ErrReplaced)
	}
	return r.views(), err
}

func (r *Replica) views() []sink.View {
	return lists.Map(r.Tables, func(table string) sink.View {
		return sink.View{Name: table, Table: table, Nonce: r.Label, Serving: true}
	})
}

// Checkpoints implements sink.Target.
func (r *Replica) Checkpoints(ctx context.Context) ([]sink.Checkpoint, error) {
	if err := r.checkFormat(ctx); err != nil {
		return nil, err
	}
	return pgcheckpoint.Read(ctx, r.shard, r.schema)
}

// Follow implements sink.Target, and does nothing: the replica must not alter the application's tables. Apply fails on
// a row that does not fit, until the table is migrated. A new shape with no rows to copy is no obstacle.
func (r *Replica) Follow(context.Context, sink.View, *schema.Table) error { return nil }

// describe reads a table's shape from the shard's catalogue. It returns nil if the shard lacks the table.
func describe(ctx context.Context, cfg *config.Config, shard *source.Shard, table string) (*source.Shape, error) {
	catalogue, err := shard.Describe(ctx, cfg, source.Pick{Tables: []string{table}})
	if len(catalogue[table]) == 0 {
		return nil, err
	}
	return catalogue[table][0], nil
}

// inspect is describe for a table that the replica's own shard must have.
func (r *Replica) inspect(ctx context.Context, table string) (*source.Shape, error) {
	shape, err := describe(ctx, r.config, r.shard, table)
	if err == nil && shape == nil {
		err = source.Problem{Cause: fmt.Sprintf("shard %s has no table %s", r.shard.Name, table), Fix: "create it"}
	}
	return shape, err
}
