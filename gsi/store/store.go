// Package store keeps global secondary indexes in Postgres databases, called stores. Each index is spread over all
// stores by the hash of its keys. All SQL that runs on a store is in this package.
//
// A Store is the target that writes the entries. To follow a change, read pack.go, which turns it into writes, and
// then write.go, which applies those. An Index is what one store holds of one generation of an index: lookups read it
// through read.go, and package claims keeps its reservations there through claims.go.
package store

import (
	"context"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/pgcheckpoint"
)

const (
	poolSize = 10
	// The stores divide allBatchBytes among them, down to leastBatchBytes each. One process usually writes to all of
	// them, and a batch takes many times its size in memory on the way.
	allBatchBytes, leastBatchBytes = 6 << 20, 1 << 20
)

var migrations = []string{`
CREATE TABLE {schema}.indexes (nonce text PRIMARY KEY, view json NOT NULL, claims text NOT NULL);` +
	pgcheckpoint.Migration}

// plannerSettings make every statement but a sweep go by an index, whatever stale statistics suggest.
var plannerSettings = map[string]string{
	"enable_seqscan": "off", "enable_hashjoin": "off", "enable_mergejoin": "off", "enable_bitmapscan": "off",
	"plan_cache_mode": "force_generic_plan",
}

// Kind opens a *Store for each store in the configuration.
var Kind = managed.Kind{Name: "gsi", Open: openAll}

// Store is one Postgres database that holds a part of every index. It is a managed.Target.
type Store struct {
	managed.Defaults
	// ShortName is the store's name in the configuration.
	ShortName string

	config *config.Config
	db     *pgxpool.Pool
	schema pg.Schema
	// all has every store of the configuration by its short name, this one too.
	all      map[string]*Store
	listener *listener
	// shards keep the horizons of the claims.
	shards    source.Shards
	revisions revisions
	// parts caches a *part for each view's nonce, and indexes an *Index for that of its first view.
	parts, indexes sync.Map
	projections    managed.Bindings[*index.Projection]
}

func openAll(cfg *config.Config, shards source.Shards) (targets []managed.Target, _ error) {
	all := map[string]*Store{}
	owned := pg.Schema{Name: "shardstream__gsi_" + cfg.Name, Migrations: migrations}
	for _, name := range cfg.StoreNames() {
		db, err := pg.Open(cfg.GSI.Stores[name].URL, poolSize, plannerSettings)
		if err != nil {
			return targets, fmt.Errorf("store %s: %w", name, err)
		}
		all[name] = &Store{
			ShortName: name, config: cfg, db: db, schema: owned, all: all, shards: shards,
			listener: newListener(db.Config().ConnConfig, owned.Name),
		}
		targets = append(targets, all[name])
	}
	return targets, nil
}

// Close implements managed.Target.
func (s *Store) Close() {
	s.listener.stop()
	pg.Close(s.db)
}

// Pool is for questions about the store's server.
func (s *Store) Pool() *pgxpool.Pool { return s.db }

// Name implements sink.Target.
func (s *Store) Name() string { return "gsi." + s.ShortName }

// Blame puts the store's name before an error. A nil error stays nil.
func (s *Store) Blame(err error) error { return blame.On("store "+s.ShortName, err) }

// Pace implements sink.Target. An entry has its included columns under their names in the configuration,
// so it stays right when a column is renamed.
func (s *Store) Pace() sink.Pace {
	return sink.Pace{
		MaxBytes: max(leastBatchBytes, allBatchBytes/len(s.config.GSI.Stores)), AnswersLookups: true,
		Pack: s.newPack, FollowsRenames: true, ProvesAbsence: true, SweepsInSteps: true, SweepsRegions: true,
		Deciding: s.keyColumns, IdleParts: true,
	}
}

func (s *Store) keyColumns(view sink.View) []string {
	ix, err := s.partOf(view)
	if err != nil {
		return view.Columns // Follow reports the error
	}
	return ix.Deciding()
}

// Follow implements sink.Target.
func (s *Store) Follow(ctx context.Context, view sink.View, table *schema.Table) error {
	if _, err := s.project(view, table); err != nil || !table.KeyOnly {
		return err
	}
	return s.ensureIDIndex(ctx, view, "")
}

func (s *Store) project(view sink.View, table *schema.Table) (*index.Projection, error) {
	return s.projections.Get(view, table, func() (*index.Projection, error) {
		ix, err := s.partOf(view)
		if err != nil {
			return nil, err
		}
		return ix.Project(table)
	})
}
