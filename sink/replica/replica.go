// Package replica is the replica target: it writes other shards' rows into a shard's own tables.
//
// Its transactions carry the skip signal, so no other target sees them. They run with
// session_replication_role = replica, so foreign keys and the application's triggers stay out of the way:
// the source has already checked and fired them, and what they wrote there arrives in the stream too.
package replica

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/pgcheckpoint"
)

// The kinds of replica. A target is named <kind>.<shard>.
const (
	// MoveKind holds the copies of moving keys.
	MoveKind = "replica"
	// ReferenceKind keeps reference tables equal to the shard that they are captured from.
	ReferenceKind = "reference"
)

// batchBytes is small, because a cutover waits behind the batch in flight.
const batchBytes = 2 << 20

var migrations = []string{pgcheckpoint.Migration + `
CREATE TABLE {schema}.label (label text NOT NULL);
-- The application's tables have no room for the versions that a sweep goes by.
CREATE TABLE {schema}.versions (table_name text, identity text, version bigint NOT NULL, PRIMARY KEY (table_name, identity));
`}

// Schema holds the bookkeeping of one kind of replica on a shard.
func Schema(cfg *config.Config, kind string) pg.Schema {
	return pg.Schema{Name: "shardstream__" + kind + "_" + cfg.Name, Migrations: migrations}
}

// Contents is what a replica holds.
type Contents struct {
	Kind string
	// Label tells this replica from earlier ones of its kind on the shard, whose writers must not go on with its checkpoints.
	Label  string
	Tables []string
	// Takes picks changes by their source and Change.Key.
	Takes func(source string, key []byte) bool
	// PartitionOf places a record key. Only reference tables need it, to know which sweeps are theirs.
	PartitionOf func(key []byte) int
}

// Replica is a sink.Target on one shard.
type Replica struct {
	Contents
	config *config.Config
	shard  *source.Shard
	db     *pgxpool.Pool
	schema pg.Schema
	// layouts caches by schema version, until an error suggests that the shard's table has changed.
	layouts map[string]*layout
}

// Open connects on demand.
func Open(cfg *config.Config, shard *source.Shard, contents Contents) (*Replica, error) {
	// A cutover relies on these rows, so they must be as durable as the application's.
	settings, err := pg.Config(shard.URL, map[string]string{"synchronous_commit": "on", "lock_timeout": "5s"})
	if err != nil {
		return nil, err
	}
	register := settings.AfterConnect
	settings.MaxConns, settings.AfterConnect = 2, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, `SET session_replication_role = replica`)
		return errors.Join(explainPrivilege(err, conn.Config().User), register(ctx, conn))
	}
	db, err := pgxpool.NewWithConfig(context.Background(), settings)
	return &Replica{Contents: contents, config: cfg, shard: shard, db: db, schema: Schema(cfg, contents.Kind), layouts: map[string]*layout{}}, err
}

// CheckPrivilege makes sure that a replica could write to the shard, or names the grant that it lacks.
func CheckPrivilege(ctx context.Context, shard *source.Shard) error {
	_, err := shard.Exec(ctx, `SELECT set_config('session_replication_role', 'replica', true)`)
	return explainPrivilege(err, shard.Role())
}

func explainPrivilege(err error, role string) error {
	if !pg.Is(err, pg.InsufficientPrivilege) {
		return err
	}
	return source.Problem{
		Cause: "this role may not suspend foreign keys and triggers, as a replica must",
		Fix:   "GRANT SET ON PARAMETER session_replication_role TO " + pg.Ident(role) + " (before Postgres 15, only a superuser may)",
	}
}

// Close closes its connections.
func (r *Replica) Close() { pg.Close(r.db) }

// CreateSQL makes the replica's bookkeeping, in place of an earlier one's. It leaves the shard's rows alone.
func (r *Replica) CreateSQL() string {
	return r.schema.Drop() + r.schema.SQL(";\nCREATE SCHEMA {schema};"+migrations[0]+"INSERT INTO {schema}.label VALUES (") + pg.Literal(r.Label) + ")"
}

// Create starts the replica anew at the ledgers given, by partition. The revision must be above any of an earlier replica.
func (r *Replica) Create(ctx context.Context, tx pgx.Tx, ledgers []*checkpoint.State, revision int64) error {
	if _, err := tx.Exec(ctx, r.CreateSQL()); err != nil {
		return err
	}
	var checkpoints []sink.Checkpoint
	for partition, ledger := range ledgers {
		for _, view := range r.views() {
			ledger.Views = append(ledger.Views, view.ID())
		}
		checkpoints = append(checkpoints, sink.Checkpoint{Partition: partition, Revision: revision, Ledger: ledger.JSON()})
	}
	var statements pgx.Batch
	pgcheckpoint.Queue(&statements, r.schema, checkpoints)
	return tx.SendBatch(ctx, &statements).Close()
}

// Name implements sink.Target.
func (r *Replica) Name() string { return r.Kind + "." + r.shard.Name }

// Pace implements sink.Target.
func (r *Replica) Pace() sink.Pace { return sink.Pace{MaxBytes: batchBytes} }

// ErrReplaced means that the shard does not hold this replica's bookkeeping.
var ErrReplaced = errors.New("the replica has been removed or replaced")

// Views implements sink.Target.
func (r *Replica) Views(ctx context.Context) ([]sink.View, error) {
	var label string
	err := r.shard.QueryRow(ctx, r.schema.SQL(`SELECT label FROM {schema}.label`)).Scan(&label)
	if pg.Missing(err) || err == nil && label != r.Label {
		err = fmt.Errorf("shard %s: %w", r.shard.Name, ErrReplaced)
	}
	return r.views(), err
}

func (r *Replica) views() (views []sink.View) {
	for _, table := range r.Tables {
		views = append(views, sink.View{Name: table, Table: table, Nonce: r.Label, Serving: true})
	}
	return views
}

// Checkpoints implements sink.Target.
func (r *Replica) Checkpoints(ctx context.Context) ([]sink.Checkpoint, error) {
	return pgcheckpoint.Read(ctx, r.shard, r.schema)
}

// Follow implements sink.Target. The application's tables are not the replica's to alter, so a row that
// does not fit stops Apply until they do, and a shape whose rows it does not take stops nothing.
func (r *Replica) Follow(context.Context, sink.View, *schema.Table) error { return nil }
