package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/postgres"
)

type shardPlan struct {
	*ServerPlan
	shard  *source.Shard
	server serverFacts
	shapes map[string]*source.Shape
}

type serverFacts struct {
	Version                     int
	WALLevel, Encoding, KeepWAL string
	Role                        string
	FreeSlots                   int
	// Instance is the same for two URLs of one database.
	Instance string
}

func (s *shardPlan) run(sql string) { s.Steps = append(s.Steps, sink.SQLStep(s.shard.DB, sql)) }

func (p *Pipeline) shardPlanner(ctx context.Context) func(*source.Shard) *shardPlan {
	return func(shard *source.Shard) *shardPlan {
		plan := &shardPlan{ServerPlan: newServerPlan("shard " + shard.Name), shard: shard}
		if plan.checkServer(ctx) {
			plan.failed(p.planShard(ctx, plan))
			steps, err := postgres.PlanReferences(ctx, p.Config, shard)
			plan.Steps = append(plan.Steps, steps...)
			plan.failed(err)
		}
		return plan
	}
}

// checkServer tells whether the server can be looked at further.
func (s *shardPlan) checkServer(ctx context.Context) bool {
	facts, err := pg.All[serverFacts](ctx, s.shard.DB, `
		SELECT current_setting('server_version_num')::int, current_setting('wal_level'), current_setting('server_encoding'),
		       coalesce(current_setting('max_slot_wal_keep_size', true), ''), quote_ident(current_user),
		       current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots),
		       concat(pg_postmaster_start_time(), current_setting('port'), current_database())`)
	if err != nil {
		return !s.failed(pg.Unreachable(err))
	}
	if s.server = facts[0]; s.server.Version < source.OldestSupported {
		s.problem("it runs Postgres %d: upgrade it to 14 or later", s.server.Version/10000)
		return false
	}
	if s.server.Encoding == "SQL_ASCII" {
		s.problem("its encoding is SQL_ASCII, so its text cannot be converted to UTF-8: move the data to a database with a declared encoding")
	}
	if s.server.KeepWAL == "-1" {
		s.warn("a stopped pipeline would keep WAL until the disk is full: set max_slot_wal_keep_size; a slot that passes it is healed by backfill")
	}
	if s.server.WALLevel != "logical" {
		s.problem("wal_level is %s: run ALTER SYSTEM SET wal_level = logical and restart Postgres (on RDS, set rds.logical_replication = 1)", s.server.WALLevel)
	} else {
		s.checkReplication(ctx)
	}
	return true
}

// checkReplication connects as capture will, which also shows a pooler in the way.
func (s *shardPlan) checkReplication(ctx context.Context) {
	cfg, err := pg.Config(s.shard.URL, map[string]string{"replication": "database"})
	if s.failed(err) {
		return
	}
	conn, err := pgconn.ConnectConfig(ctx, &cfg.ConnConfig.Config)
	if err == nil {
		defer conn.Close(ctx)
		err = conn.Exec(ctx, "IDENTIFY_SYSTEM").Close()
	}
	switch {
	case pg.Is(err, pg.InsufficientPrivilege):
		s.problem("this role may not replicate: ALTER ROLE %s REPLICATION (on RDS, GRANT rds_replication TO %[1]s)", s.server.Role)
	case pg.Is(err, "53300"):
		s.problem("it has no free walsender: raise max_wal_senders and restart Postgres")
	case err != nil:
		s.problem("a replication connection failed (%v): connect to Postgres directly, not through a pooler", err)
	}
}

func (p *Pipeline) planShard(ctx context.Context, plan *shardPlan) error {
	shard := plan.shard
	pending, err := shard.Schema.Plan(ctx, shard.DB)
	if err != nil {
		return err
	}
	var tracked map[string]source.Tracked
	state, err := shard.State(ctx)
	switch {
	case errors.Is(err, pg.ErrNotSetUp):
		pending += "\n" + shard.Schema.SQL(`INSERT INTO {schema}.state (shard) VALUES (`) + pg.Literal(shard.Name) + ")"
	case err != nil:
		return err
	default:
		if tracked, err = shard.Tracked(ctx); err != nil {
			return err
		}
	}
	if pending != "" {
		plan.run(pending)
	}
	slot, err := shard.ReadSlot(ctx)
	if err != nil {
		return err
	}
	published, err := shard.HasPublication(ctx)
	if err != nil {
		return err
	}
	if !published {
		// A slot cannot be read across the time when its publication was missing.
		if slot.Exists {
			plan.run(shard.DropSlotSQL())
			slot.Exists = false
			plan.server.FreeSlots++
		}
		plan.run(shard.Schema.SQL("DROP PUBLICATION IF EXISTS {schema};\n") + shard.CreatePublicationSQL(plan.server.Version))
	}
	if err := p.planTables(ctx, plan, tracked, published); err != nil {
		return err
	}
	switch {
	case slot.Exists || state.Paused:
	case plan.server.FreeSlots < 1:
		plan.problem("it has no free replication slot: raise max_replication_slots and restart Postgres, or drop an unused slot")
	case state.Era == 0:
		// Once the shard has been captured, only capture may replace the slot, because that starts an era.
		plan.run(shard.CreateSlotSQL(plan.server.Version))
	}
	return nil
}

func (p *Pipeline) planTables(ctx context.Context, plan *shardPlan, tracked map[string]source.Tracked, published bool) (err error) {
	shard, names := plan.shard, source.Tables(p.Config, plan.shard.Name)
	if plan.shapes, err = shard.Inspect(ctx, shard.DB, p.Config.Tables, names...); err != nil {
		return err
	}
	for _, name := range names {
		table, shape := p.Config.Tables[name], plan.shapes[name]
		shape.KeepExclusions(tracked[name].Shape, table.Exclude)
		problems := shape.Problems(table)
		for _, problem := range problems {
			plan.problem("table %s: %v", name, problem)
		}
		if len(problems) > 0 {
			delete(plan.shapes, name)
			continue
		}
		if !published {
			shape.Published = 0
		}
		for _, statement := range shard.PublishSQL(table, shape) {
			plan.run(statement)
		}
		if _, ok := tracked[name]; !ok {
			plan.run(shard.Schema.SQL(`INSERT INTO {schema}.tables (name) VALUES (`) + pg.Literal(name) + ")")
		}
		for _, c := range shape.Columns {
			if c.Withheld {
				plan.warn("table %s: generated column %q is left out of every target: Postgres streams such columns from version 18", name, c.Name)
			}
		}
	}
	return p.planDroppedTables(ctx, plan, tracked, names)
}

// planDroppedTables untracks before it unpublishes, or a running capture would publish the table again.
func (p *Pipeline) planDroppedTables(ctx context.Context, plan *shardPlan, tracked map[string]source.Tracked, names []string) error {
	shard := plan.shard
	for _, name := range slices.Sorted(maps.Keys(tracked)) {
		if !slices.Contains(names, name) {
			plan.run(shard.Schema.SQL(`DELETE FROM {schema}.tables WHERE name = `) + pg.Literal(name))
		}
	}
	published, err := pg.All[struct{ Schema, Relation string }](ctx, shard.DB, `
		SELECT nspname::text, relname::text FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
		JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace WHERE pubname = $1 AND nspname <> $1`, shard.Schema.Name)
	for _, table := range published {
		if !slices.Contains(names, config.TableName(table.Schema, table.Relation)) {
			plan.run(shard.UnpublishSQL(pg.Ident(table.Schema, table.Relation)))
		}
	}
	if err != nil {
		return fmt.Errorf("read the publication: %w", err)
	}
	return nil
}
