package gsi

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/pgcheckpoint"
)

const (
	poolSize = 10
	// Up to a point the stores share a budget, since one process usually writes to all, and a batch takes many times its size on the way.
	allBatchBytes, leastBatchBytes = 6 << 20, 1 << 20
)

var migrations = []string{`
CREATE TABLE {schema}.indexes (nonce text PRIMARY KEY, view json NOT NULL, claims text NOT NULL);` + pgcheckpoint.Migration}

// Store is one Postgres database that holds a share of every index. It is a managed.Target.
type Store struct {
	managed.Defaults
	name   string
	config *config.Config
	db     *pgxpool.Pool
	schema pg.Schema
	// listener's channel has the schema's name.
	listener *listener
	// definitions caches by nonce, and projections by nonce and schema version.
	definitions, projections sync.Map
}

// OpenStore connects on demand.
func OpenStore(cfg *config.Config, name string) (*Store, error) {
	// Every statement but a sweep goes by an index, whatever stale statistics suggest.
	db, err := pg.Open(cfg.GSI.Stores[name].URL, poolSize, map[string]string{
		"enable_seqscan": "off", "enable_hashjoin": "off", "enable_mergejoin": "off", "enable_bitmapscan": "off",
		"plan_cache_mode": "force_generic_plan",
	})
	if err != nil {
		return nil, fmt.Errorf("store %s: %w", name, err)
	}
	owned := pg.Schema{Name: "shardstream__gsi_" + cfg.Name, Migrations: migrations}
	return &Store{name: name, config: cfg, db: db, schema: owned, listener: newListener(db.Config().ConnConfig, owned.Name)}, nil
}

// Close implements managed.Target.
func (s *Store) Close() {
	s.listener.stop()
	pg.Close(s.db)
}

// Name implements sink.Target.
func (s *Store) Name() string { return "gsi." + s.name }

func (s *Store) named(err error) error { return blame.On("store "+s.name, err) }

// Pace implements sink.Target. An entry has its included columns under their names in the file, so it survives a rename.
func (s *Store) Pace() sink.Pace {
	batchBytes := max(leastBatchBytes, allBatchBytes/len(s.config.GSI.Stores))
	return sink.Pace{MaxBytes: batchBytes, MaxLag: s.config.API.MaxStaleness / 4, Pack: s.newPack, FollowsRenames: true}
}

func (s *Store) entries(view sink.View) string { return pg.Ident(s.schema.Name, "entries_"+view.Nonce) }

func (s *Store) claims(view sink.View) string { return pg.Ident(s.schema.Name, "claims_"+view.Nonce) }

func (s *Store) duplicates(view sink.View) string {
	return pg.Ident(s.schema.Name, "duplicates_"+view.Nonce)
}

// Views implements sink.Target.
func (s *Store) Views(ctx context.Context) ([]sink.View, error) {
	views, err := pg.Column[sink.View](ctx, s.db, s.schema.SQL(`SELECT view FROM {schema}.indexes ORDER BY nonce`))
	if err != nil {
		return nil, pg.NotSetUp(err)
	}
	for _, view := range views {
		d, err := s.define(view)
		if err != nil {
			return nil, err
		}
		if d.Store != s.name {
			return nil, fmt.Errorf("the URL of store %s leads to the database of store %s: correct it", s.name, d.Store)
		}
	}
	return views, nil
}

// Checkpoints implements sink.Target.
func (s *Store) Checkpoints(ctx context.Context) ([]sink.Checkpoint, error) {
	checkpoints, err := pgcheckpoint.Read(ctx, s.db, s.schema)
	return checkpoints, pg.NotSetUp(err)
}

func (s *Store) define(view sink.View) (*definition, error) {
	if known, ok := s.definitions.Load(view.Nonce); ok {
		return known.(*definition), nil
	}
	d, err := define(view)
	if err == nil {
		d.selectPages = selectEntries(s.entries(view))
		s.definitions.Store(view.Nonce, d)
	}
	return d, err
}

func (s *Store) project(view sink.View, table *schema.Table) (*projection, error) {
	key := [2]string{view.Nonce, table.Version()}
	if known, ok := s.projections.Load(key); ok {
		return known.(*projection), nil
	}
	d, err := s.define(view)
	if err != nil {
		return nil, err
	}
	p, err := d.project(table)
	if err == nil {
		s.projections.Store(key, p)
	}
	return p, err
}

// Follow implements sink.Target.
func (s *Store) Follow(ctx context.Context, view sink.View, table *schema.Table) error {
	if _, err := s.project(view, table); err != nil || !table.KeyOnly {
		return err
	}
	return s.ensureIDIndex(ctx, view)
}

func viewLiteral(view sink.View) string {
	data, _ := json.Marshal(view) // Spec was marshalled by Plan
	return pg.Literal(string(data))
}
