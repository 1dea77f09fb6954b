// Package newshard is `shardstream shard init`. It gives an empty database what it needs to be a shard: another shard's
// schema, the rows that every shard has, and a range of its own in each sequence.
//
// Start with Init, in newshard.go. dump.go runs pg_dump, script.go splits its output and restore.go adapts and runs it.
// ranges.go chooses the sequences' ranges, and sequences.go reads and sets them.
package newshard

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// Request names two shards of the configuration, and the pg_dump to run.
type Request struct{ New, From, PgDump string }

// Result is what Init has done.
type Result struct {
	// Changed is false if the new shard was ready already.
	Changed   bool     `json:"changed"`
	Loaded    []Loaded `json:"loaded"`
	Sequences []Range  `json:"sequences"`
	Notes     []string `json:"notes"`
}

// initializer is one call of Init.
type initializer struct {
	*pipeline.Pipeline
	Request
	Result
	report pipeline.Reporter
	// sessions has an open transaction on each shard. The new shard's makes all changes to it. The others' only read,
	// each in one snapshot.
	sessions map[string]*pgx.Conn
	// catalogue has the old shard's captured tables.
	catalogue source.Catalogue
	// tenants are the old shard's schemas that each belong to one tenant, and so are not copied.
	tenants []string
}

// Init makes the new shard in one transaction. It commits only once the other shards' sequences stop short of the new
// ranges, so no two shards can give out one value wherever it is interrupted.
func Init(ctx context.Context, p *pipeline.Pipeline, request Request, report pipeline.Reporter) (*Result, error) {
	n := &initializer{
		Pipeline: p, Request: request, report: report, sessions: map[string]*pgx.Conn{},
		Result: Result{Loaded: []Loaded{}, Sequences: []Range{}, Notes: []string{}},
	}
	defer n.close()
	if err := n.open(ctx); err != nil {
		return nil, err
	}
	tables, err := n.readTables(ctx, n.From)
	if err != nil {
		return nil, err
	}
	if len(tables) == 0 {
		return nil, fmt.Errorf("shard %s has no tables to copy: give --from a shard that is in use", n.From)
	}
	if ready, err := n.checkEmptyOrReady(ctx, tables); ready || err != nil {
		return &n.Result, err
	}
	splits, err := n.planSequences(ctx)
	if err != nil {
		return nil, err
	}
	report("dumping the schema of "+n.From, 0)
	before, after, err := n.dumpSchema(ctx)
	if err != nil {
		return nil, err
	}
	for _, step := range []func() error{
		func() error { return n.createOwnerChecks(ctx, slices.Concat(before, after)) },
		func() error { return n.restore(ctx, before) },
		func() error { return n.setRanges(ctx, splits) },
		// Rows go in before triggers and foreign keys, so the former do not fire and the latter check them all.
		func() error { return n.loadRows(ctx, tables) },
		func() error { return n.restore(ctx, after) },
		func() error { return n.resetIdentities(ctx) },
		func() error { return n.noteUncopied(ctx, tables) },
	} {
		if err := step(); err != nil {
			return nil, fmt.Errorf("%w\nNothing was changed", err)
		}
	}
	n.Changed = true
	return &n.Result, n.commit(ctx, splits)
}

// commit limits the other shards' sequences, and then commits the new shard.
func (n *initializer) commit(ctx context.Context, splits []split) error {
	limited, err := n.limitSequences(ctx, splits)
	if err != nil {
		return errors.Join(err, n.undoLimits(ctx, limited))
	}
	// If this fails it may yet have committed, so the limits stay. At worst they leave a range unused.
	if err := pg.Exec(context.WithoutCancel(ctx), n.sessions[n.New], "COMMIT"); err != nil {
		return fmt.Errorf("shard %s: commit: %w: run the command again", n.New, err)
	}
	return nil
}

// open begins the transactions. Every shard takes part, since any may be using a part of a sequence's values.
func (n *initializer) open(ctx context.Context) error {
	for _, name := range []string{n.New, n.From} {
		if _, err := n.ShardNamed(name); err != nil {
			return blame.Usagef("%v: list it under shards first", err)
		}
	}
	if n.New == n.From {
		return blame.Usage("--from names the new shard itself: give it a shard that is in use")
	}
	for i, shard := range n.ShardList() {
		conn, err := n.connect(ctx, shard)
		if err != nil {
			return blame.On("shard "+shard.Name, err)
		}
		n.sessions[shard.Name] = conn
		if i == 0 {
			// Two of these commands at once would choose the same ranges.
			n.report("waiting for another `shard init`", 0)
			err = pg.Exec(ctx, conn, `SELECT pg_advisory_lock(hashtext('shardstream shard init'))`)
		}
		begin := "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
		if shard.Name == n.New {
			begin = "BEGIN"
		}
		if err := errors.Join(err, pg.Exec(ctx, conn, begin)); err != nil {
			return blame.On("shard "+shard.Name, err)
		}
	}
	return blame.On("shard "+n.From, n.describe(ctx))
}

func (n *initializer) connect(ctx context.Context, shard *source.Shard) (*pgx.Conn, error) {
	cfg, err := pg.Config(shard.URL, map[string]string{"idle_in_transaction_session_timeout": "0"})
	if err != nil {
		return nil, err
	}
	// A GRANT that the role may not make is only a warning.
	cfg.ConnConfig.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.SeverityUnlocalized == "WARNING" {
			n.note("shard %s: %s", shard.Name, notice.Message)
		}
	}
	conn, err := pgx.ConnectConfig(ctx, cfg.ConnConfig)
	if err != nil {
		return nil, pg.Unreachable(err)
	}
	return conn, nil
}

func (n *initializer) describe(ctx context.Context) (err error) {
	n.catalogue, err = n.Shards[n.From].Describe(ctx, n.Config, source.Pick{})
	n.tenants = []string{}
	for _, shapes := range n.catalogue {
		n.tenants = append(n.tenants, lists.Map(shapes, (*source.Shape).Tenant)...)
	}
	n.tenants = slices.DeleteFunc(lists.Union(n.tenants), func(name string) bool {
		return name == "" || name == "public"
	})
	return err
}

// close rolls back whatever is not committed.
func (n *initializer) close() {
	for _, conn := range n.sessions {
		ctx, cancel := context.WithTimeout(context.Background(), pipeline.RequestTimeout)
		_ = conn.Close(ctx) // the server ends the session either way
		cancel()
	}
}

func (n *initializer) note(format string, args ...any) {
	n.Notes = lists.AppendNew(n.Notes, fmt.Sprintf(format, args...))
}
