package source

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
)

// schemaPrefix starts the name of every pipeline's schema and publication.
const schemaPrefix = "shardstream_"

// Shard is one shard of one pipeline.
type Shard struct {
	Name string
	URL  string
	pool *pgxpool.Pool
	Metadata
	// Schema holds the pipeline's own tables. The publication has the same name.
	Schema pg.Schema
	// Kept holds the shard's fence and its copy of the placement, from a teardown until the next setup.
	Kept pg.Schema
	// Slot also carries the shard's name, because slots belong to the server, which may host several shards.
	Slot string

	currency currency
	decoders decoders
}

// Open connects on demand.
func Open(cfg *config.Config, name string) (*Shard, error) {
	url := cfg.Shards[name].URL
	// A signal must reach the WAL on disk to be streamed, and must not wait for an absent standby.
	db, err := pg.Open(url, defaultPoolSize, map[string]string{"synchronous_commit": "local"})
	if err != nil {
		return nil, fmt.Errorf("shard %s: %w", name, err)
	}
	own := pg.Schema{
		Name: schemaPrefix + cfg.Name, Open: placement.OwnerCheckSchema(cfg.Name), Migrations: migrations,
	}
	return &Shard{
		Name: name, URL: url, pool: db, Metadata: Metadata{own.On(db)}, Schema: own,
		Kept: pg.Schema{Name: schemaPrefix + "_fence_" + cfg.Name},
		Slot: own.Name + "__" + strings.ReplaceAll(name, "-", "_"),
	}, nil
}

// RegisterSQL records the shard's name in a schema that has just been created. State checks that name.
func (s *Shard) RegisterSQL() string {
	return s.Schema.SQL(`INSERT INTO {schema}.state (shard) VALUES (`) + pg.Literal(s.Name) + ")"
}

// UnregisterSQL drops the publication, and makes capture treat the shard as not set up. It leaves the rest of the
// schema, which a teardown still needs.
func (s *Shard) UnregisterSQL() string {
	return WithLockTimeout(s.Schema.SQL(`DROP PUBLICATION IF EXISTS {schema}; `) +
		unless("undefined_table OR invalid_schema_name", s.Schema.SQL(`DELETE FROM {schema}.state`)))
}

// State is what capture has recorded about itself on the shard.
type State struct {
	// Era is 0 until the shard is first captured.
	Era uint64
	// Beat counts heartbeats and sessions. It goes backwards only if the shard is restored from an older copy.
	Beat int64
	// Acknowledged is the furthest that capture may have moved the slot. A slot beyond it was moved by someone else.
	Acknowledged schema.LSN
	Paused       bool
	// Error is why capture last stopped, if it has made no progress since.
	Error string
}

// State reads the shard's state. It fails if the URL leads to a database that was set up under another shard's name.
func (s *Shard) State(ctx context.Context) (State, error) {
	stored, err := pg.One[struct {
		Name string
		State
	}](ctx, s.own, `SELECT shard, era, beat, acknowledged, paused, error FROM {schema}.state`)
	switch {
	case pg.Missing(err), errors.Is(err, pgx.ErrNoRows):
		err = fmt.Errorf("it is not set up: %w", pg.ErrNotSetUp)
	case err == nil && stored.Name != s.Name:
		err = fmt.Errorf("its URL leads to the database set up as shard %s: "+
			"correct the URL, or if this database is a copy of that one, run %s on it",
			stored.Name, s.Schema.Drop())
	}
	return stored.State, err
}

// errSuperseded stops a reader that was frozen while another started a new era. It must not write to the shard's state.
var errSuperseded = errors.New("the shard has moved to another era")

func superseded(err error) error {
	if errors.Is(err, pgx.ErrNoRows) {
		return errSuperseded
	}
	return err
}

// OpenSession changes the shard's era from seen to era, which may be the same, and fails if the shard is no longer in
// seen. It raises the beat above both its present value and floor. A new era starts with nothing acknowledged.
func (s *Shard) OpenSession(ctx context.Context, seen, era uint64, floor int64) (beat int64, err error) {
	err = s.own.QueryRow(ctx, `
		UPDATE {schema}.state SET era = $1, beat = greatest(beat, $2) + 1,
		    acknowledged = CASE era WHEN $1 THEN acknowledged ELSE 0 END
		WHERE era = $3 RETURNING beat`, era, floor, seen).Scan(&beat)
	return beat, superseded(err)
}

// AllowAcknowledging raises State.Acknowledged. Capture calls it before it moves the slot to that LSN.
func (s *Shard) AllowAcknowledging(ctx context.Context, era uint64, lsn schema.LSN) error {
	return superseded(s.own.QueryRow(ctx, `
		UPDATE {schema}.state SET acknowledged = greatest(acknowledged, $1) WHERE era = $2 RETURNING era`,
		uint64(lsn), era).Scan(nil))
}

// ReportError stores capture's last error, for status to show. An empty message clears it.
func (s *Shard) ReportError(ctx context.Context, message string) error {
	return pg.Exec(ctx, s.own, `UPDATE {schema}.state SET error = $1 WHERE error <> $1`,
		pg.WithoutSubstitutes(message))
}

// Shards is every shard of a pipeline, by name.
type Shards map[string]*Shard

// OpenAll connects on demand.
func OpenAll(cfg *config.Config) (Shards, error) {
	shards := Shards{}
	for name := range cfg.Shards {
		shard, err := Open(cfg, name)
		if err != nil {
			shards.Close()
			return nil, err
		}
		shards[name] = shard
	}
	return shards, nil
}

// Close closes every pool.
func (s Shards) Close() {
	for _, shard := range s {
		shard.Close()
	}
}

// Tables lists the captured tables: those that the file names, and those that its patterns have matched on any shard.
// If some shards fail, it returns an error and the tables that the others know.
func (s Shards) Tables(ctx context.Context, cfg *config.Config) ([]string, error) {
	names := cfg.TableNames()
	if !cfg.HasPatterns() {
		return names, nil
	}
	var mu sync.Mutex
	err := parallel.Each(lists.Keys(s), parallel.Unlimited, func(shard string) error {
		matched, err := s[shard].matchedTables(ctx, cfg)
		mu.Lock()
		defer mu.Unlock()
		names = append(names, matched...)
		return blame.On("shard "+shard, pg.NotSetUp(err))
	})
	return lists.Union(names), err
}

// ShardsOf lists the shards that a table is captured from. On a shard that lacks the table, it counts as empty.
func ShardsOf(cfg *config.Config, table string) []string {
	if entry, _ := cfg.Table(table); entry.Reference != "" {
		return []string{entry.Reference}
	}
	return cfg.ShardNames()
}

// Captures tells whether a table's rows are taken from this shard.
func (s *Shard) Captures(cfg *config.Config, table string) bool {
	entry, captured := cfg.Table(table)
	return captured && (entry.Reference == "" || entry.Reference == s.Name)
}
