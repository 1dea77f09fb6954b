// Command example keeps a copy of one tenant's rows in a Postgres database, and ends once the copy has caught up.
// The first run loads the tenant. A later one applies only what has changed since.
//
//	go run ./sink/example shardstream.yaml 4920 postgres://localhost/scratch
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shardstream/shardstream/sink"
)

const tables = `
CREATE TABLE IF NOT EXISTS copied (
    table_name text, identity text, shard_key text, data json, source text, part int, version bigint,
    PRIMARY KEY (table_name, identity));
CREATE TABLE IF NOT EXISTS checkpoints (part int PRIMARY KEY, revision bigint, ledger bytea);
CREATE TABLE IF NOT EXISTS loaded (at timestamptz DEFAULT now())`

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: example CONFIG KEY POSTGRES_URL")
	}
	if err := catchUp(context.Background(), os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}

func catchUp(ctx context.Context, config, key, url string) error {
	db, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer db.Close()
	var loaded bool
	if _, err = db.Exec(ctx, tables); err == nil {
		err = db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM loaded)`).Scan(&loaded)
	}
	if err != nil {
		return err
	}
	tenant := &tenantCopy{db: db}
	subscription, err := sink.Subscribe(config, sink.Filter{Name: "example", Keys: []string{key}}, tenant)
	if err != nil {
		return err
	}
	defer subscription.Close()
	if !loaded {
		if err := subscription.Backfill(ctx); err != nil {
			return err
		}
	}

	running, stop := context.WithCancelCause(ctx)
	stopped := make(chan struct{})
	go func() {
		stop(subscription.Run(running))
		close(stopped)
	}()
	// A tool that moves the tenant would stop its writes here, wait at a second barrier, and switch over.
	if err = subscription.Barrier(running); err != nil {
		err = errors.Join(err, context.Cause(running))
	}
	stop(nil)
	<-stopped
	if err != nil {
		return err
	}
	fmt.Println("caught up after", tenant.changes, "changes")
	_, err = db.Exec(ctx, `INSERT INTO loaded DEFAULT VALUES`)
	return err
}

// tenantCopy is a sink.Handler.
type tenantCopy struct {
	db      *pgxpool.Pool
	changes int
}

func (t *tenantCopy) Checkpoints(ctx context.Context) ([]sink.Checkpoint, error) {
	rows, _ := t.db.Query(ctx, `SELECT part, revision, ledger, false FROM checkpoints`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[sink.Checkpoint])
}

// Apply sends one batch of statements, which Postgres runs as one transaction.
func (t *tenantCopy) Apply(ctx context.Context, batch *sink.Batch) error {
	var statements pgx.Batch
	for _, work := range batch.Work {
		for _, c := range work.Changes {
			identity := string(c.Table.AppendIdentity(nil, c.Row()))
			statements.Queue(`DELETE FROM copied WHERE table_name = $1 AND identity = $2`, work.View.Table, identity)
			if c.After != nil {
				statements.Queue(`INSERT INTO copied VALUES ($1, $2, $3, $4::json -> 'after', $5, $6, $7)`,
					work.View.Table, identity, string(c.Key), string(c.Value), c.Source, c.Partition, c.Version)
			}
			t.changes++
		}
		for _, s := range work.Sweeps {
			statements.Queue(`DELETE FROM copied WHERE table_name = $1 AND part = $2 AND version < $3
				AND $4 IN (source, '') AND ($5::text[] IS NULL OR shard_key = ANY ($5))`,
				work.View.Table, s.Partition, s.Below, s.Source, s.Keys)
		}
	}
	for _, c := range batch.Checkpoints {
		statements.Queue(
			`INSERT INTO checkpoints VALUES ($1, $2, $3) ON CONFLICT (part) DO UPDATE SET revision = $2, ledger = $3`,
			c.Partition, c.Revision, c.Ledger)
	}
	return t.db.SendBatch(ctx, &statements).Close()
}
