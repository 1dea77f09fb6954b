package admin

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/replica"
)

type shardPlan struct {
	*ServerPlan
	shard  *source.Shard
	server serverFacts
	// survey is nil unless the shard's tables could be read.
	survey *source.Survey
	// published is set if the publication is there, and slotStep makes the slot if that is not.
	published bool
	slotStep  string
}

type serverFacts struct {
	Version                     int
	WALLevel, Encoding, KeepWAL string
	Role                        string
	FreeSlots                   int
	// Instance is the same for two URLs of one database.
	Instance string
}

func (s *shardPlan) run(sql string) { s.Steps = append(s.Steps, managed.SQLStep(s.shard, sql)) }

func (p *Pipeline) shardPlanner(ctx context.Context) func(*source.Shard) *shardPlan {
	return func(shard *source.Shard) *shardPlan {
		plan := &shardPlan{ServerPlan: newServerPlan("shard " + shard.Name), shard: shard}
		if plan.checkServer(ctx) {
			plan.failed(p.planShard(ctx, plan))
			steps, err := replica.PlanReferences(ctx, p.Config, shard)
			plan.Steps = append(plan.Steps, steps...)
			plan.failed(err)
		}
		return plan
	}
}

// checkServer tells whether the server can be looked at further.
func (s *shardPlan) checkServer(ctx context.Context) bool {
	facts, err := pg.All[serverFacts](ctx, s.shard, `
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
	pending, err := shard.Schema.Plan(ctx, shard)
	if err != nil {
		return err
	}
	state, err := shard.State(ctx)
	switch {
	case errors.Is(err, pg.ErrNotSetUp):
		pending += "\n" + shard.Schema.SQL(`INSERT INTO {schema}.state (shard) VALUES (`) + pg.Literal(shard.Name) + ")"
	case err != nil:
		return err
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
	plan.published = published
	if plan.survey, err = shard.Survey(ctx, p.Config); err != nil {
		return err
	}
	switch {
	case slot.Exists || state.Paused:
	case plan.server.FreeSlots < 1:
		plan.problem("it has no free replication slot: raise max_replication_slots and restart Postgres, or drop an unused slot")
	case state.Era == 0:
		// Once the shard has been captured, only capture may replace the slot, because that starts an era.
		plan.slotStep = shard.CreateSlotSQL(plan.server.Version)
	}
	return nil
}
