package setup

import (
	"context"
	"errors"
	"fmt"

	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink/replica"
)

// tooManyConnections is the SQLSTATE with which Postgres refuses a walsender beyond max_wal_senders.
const tooManyConnections = "53300"

type shardPlan struct {
	*ServerPlan
	shard  *source.Shard
	server serverFacts
	// survey is nil unless the shard's tables could be read.
	survey *source.Survey
	// published is set if the publication exists, and setup leaves it in place.
	published bool
	// paused is set if the shard is. Its tables are then published when it resumes.
	paused bool
	// createSlot is the statement that creates the slot, if setup has to. It runs after all others.
	createSlot string
	// fence is nil unless the shard's tables could be read.
	fence *fence.Plan
}

type serverFacts struct {
	Version            int
	WALLevel, Encoding string
	Role               string
	// Instance is the same for two URLs of one database.
	Instance string
}

func (p planner) planShard(ctx context.Context, shard *source.Shard) *shardPlan {
	plan := &shardPlan{ServerPlan: newServerPlan("shard "+shard.Name, shard), shard: shard}
	if plan.checkServer(ctx) {
		plan.failed(p.planCapture(ctx, plan))
		plan.failed(plan.checkPublicationsOfAll(ctx))
		steps, err := replica.PlanReferences(ctx, p.Config, shard)
		plan.Steps = append(plan.Steps, steps...)
		plan.failed(err)
	}
	return plan
}

// checkServer checks the server's version and settings. It gives false if the server cannot be examined further.
func (s *shardPlan) checkServer(ctx context.Context) bool {
	var err error
	s.server, err = pg.One[serverFacts](ctx, s.shard, `
		SELECT current_setting('server_version_num')::int, current_setting('wal_level'),
		       current_setting('server_encoding'),
		       quote_ident(current_user),
		       concat(pg_postmaster_start_time(), current_setting('port'), current_database())`)
	if err != nil {
		s.failed(pg.Unreachable(err))
		return false
	}
	if s.server.Version < source.OldestSupported {
		s.failed(precondition.ShardServer.Failed(
			fmt.Sprintf("it runs Postgres %d", s.server.Version/10000), "upgrade it to 14 or later"))
		return false
	}
	var found precondition.Failures
	found.Add(precondition.ShardServer, s.server.Encoding == "SQL_ASCII",
		"its encoding is SQL_ASCII, so its text cannot be converted to UTF-8",
		"move the data to a database with a declared encoding")
	found.Add(precondition.ShardServer, s.server.WALLevel != "logical", "wal_level is "+s.server.WALLevel,
		"run ALTER SYSTEM SET wal_level = logical and restart Postgres (on RDS, set rds.logical_replication = 1)")
	s.report((*ServerPlan).block, found)
	if s.server.WALLevel == "logical" {
		s.failed(s.checkReplication(ctx))
	}
	return true
}

// checkReplication opens a replication connection as capture will. That also fails if a pooler is in the way.
func (s *shardPlan) checkReplication(ctx context.Context) error {
	failed := precondition.ShardReplication.Failed
	switch _, err := probe(ctx, s.shard.URL, map[string]string{"replication": "database"}, "IDENTIFY_SYSTEM"); {
	case pg.Is(err, pg.InsufficientPrivilege):
		return failed("this role may not replicate",
			"ALTER ROLE %s REPLICATION (on RDS, GRANT rds_replication TO %[1]s)", s.server.Role)
	case pg.Is(err, tooManyConnections):
		return failed("it has no free walsender", "raise max_wal_senders and restart Postgres")
	case err != nil:
		return failed(fmt.Sprintf("a replication connection failed (%v)", err),
			"connect to Postgres directly, not through a pooler")
	}
	return nil
}

// planCapture plans the pipeline's schema, publication and slot on a shard. planTables adds its tables.
func (p planner) planCapture(ctx context.Context, plan *shardPlan) error {
	shard := plan.shard
	integrity, err := shard.Inspect(ctx)
	if err != nil {
		return err
	}
	if integrity.Fatal != nil {
		return integrity.Fatal
	}
	migrations, err := shard.Schema.Plan(ctx, shard)
	if err != nil {
		return err
	}
	wal, err := shard.RetainedWAL(ctx, p.Config)
	if err != nil {
		return err
	}
	uncapped := (*ServerPlan).warn
	state, err := shard.State(ctx)
	isNew := errors.Is(err, pg.ErrNotSetUp)
	switch {
	case isNew:
		uncapped = (*ServerPlan).block
		migrations += "\n" + shard.RegisterSQL()
	case err != nil:
		return err
	}
	plan.report(uncapped, wal.Uncapped(p.Config))
	slot, err := shard.ReadSlot(ctx)
	if err != nil {
		return err
	}
	if integrity.DropsSlot() && slot.Exists {
		plan.addSQL(shard.DropSlotSQL())
		slot.Exists = false
	}
	plan.published, plan.paused = !integrity.RemakesPublication(), state.Paused
	lapses, err := shard.Lapses(ctx, p.Config, integrity)
	if err != nil {
		return err
	}
	plan.report(p.mendableSeverity(), integrity.Mendable, lapses.Mendable)
	plan.report((*ServerPlan).problem, integrity.Lasting)
	if plan.survey, err = shard.Survey(ctx, p.Config); err != nil {
		return err
	}
	fencing, err := p.planFence(ctx, plan, isNew)
	if err != nil {
		return err
	}
	plan.addSQL(integrity.RepairSQL(joinSQL(migrations, fencing))...)
	if !slot.Exists && !state.Paused && state.Era == 0 {
		// Once the shard has been captured, only capture may replace the slot, because that starts an era.
		plan.createSlot = shard.CreateSlotSQL(plan.server.Version)
	}
	return nil
}
