package setup

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

const (
	// pg_basebackup takes two walsenders and a temporary slot.
	backupWalsenders, backupSlots = 2, 1
	// A shard's reader keeps about readerConnections, and can fill its pool. Each other process keeps one, and opens up
	// to probeConnections to compare rows.
	readerConnections, probeConnections = 3, 3
	// A process keeps about storeConnections to a store, and has one more than its pool to listen on.
	storeConnections = 3
	// Outside its pool, a process listens on the control database, is in the roster, and waits for two leases.
	controlSessions = 4
)

// Capacity is what the pipeline needs of one Postgres server, which may have several of its databases.
type Capacity struct {
	// Databases are named as in Plan.Servers.
	Databases []string `json:"databases"`
	// Processes is how many the figures are for: those that are running, or else one.
	Processes  int    `json:"processes"`
	Walsenders Demand `json:"walsenders"`
	Slots      Demand `json:"slots"`
	// Connections is for a steady stream, and PeakConnections for full pools. Their limit leaves out the reserved ones.
	Connections     Demand `json:"connections"`
	PeakConnections Demand `json:"peak_connections"`
}

// Demand compares the pipeline's need and all others' present use with a limit.
type Demand struct {
	Pipeline int `json:"pipeline"`
	Others   int `json:"others"`
	Limit    int `json:"limit"`
}

// Total is what the server has to allow.
func (d Demand) Total() int { return d.Pipeline + d.Others }

func (d Demand) describe(what string) string {
	return fmt.Sprintf("the pipeline needs %d %s and others use %d, of the %d that the server allows",
		d.Pipeline, what, d.Others, d.Limit)
}

// database is one that the pipeline connects to, with its needs.
type database struct {
	plan *ServerPlan
	db   pg.Querier
	// slot is empty unless it is a shard.
	slot         string
	steady, peak int
	// server is empty if it has not answered. name is the database's on that server.
	server, name string
}

// checkCapacity adds up what each Postgres server needs, and reports a shortage under the first database that it has.
// It passes over a database that does not answer, whose plan has said so.
func (plan *Plan) checkCapacity(ctx context.Context, p *pipeline.Pipeline) {
	ctx, cancel := context.WithTimeout(ctx, pipeline.RequestTimeout)
	defer cancel()
	processes := countProcesses(ctx, p)
	databases := parallel.Map(plan.databases(p, processes), func(d database) database {
		// Servers that were restored from one backup have the same system identifier, so the start time goes with it.
		_ = d.db.QueryRow(ctx, `SELECT concat(system_identifier, ' ', pg_postmaster_start_time()), current_database()
			FROM pg_control_system()`).Scan(&d.server, &d.name)
		return d
	})
	var servers []string
	for _, d := range lists.Filter(databases, func(d database) bool { return d.server != "" }) {
		servers = lists.AppendNew(servers, d.server)
	}
	byServer := lists.Group(databases, func(d database) string { return d.server })
	found := parallel.Map(servers, func(server string) *Capacity {
		return measureServer(ctx, byServer[server], processes)
	})
	plan.Capacities = lists.Filter(found, func(c *Capacity) bool { return c != nil })
}

// countProcesses counts as many as it can see. One that has only the api role does not show.
func countProcesses(ctx context.Context, p *pipeline.Pipeline) int {
	// The control database's own plan reports its errors.
	roster, _ := p.Control.ReadRoster(ctx)
	recent, _ := p.Control.ReadRecent(ctx, source.StallLimit)
	count := len(roster.Members)
	for _, process := range recent.Processes {
		if !slices.Contains(process.Roles, "capture") {
			count++
		}
	}
	return max(1, count)
}

func (plan *Plan) databases(p *pipeline.Pipeline, processes int) (all []database) {
	add := func(name string, d database) {
		i := slices.IndexFunc(plan.Servers, func(s *ServerPlan) bool { return s.Name == name })
		if i >= 0 {
			d.plan = plan.Servers[i]
			all = append(all, d)
		}
	}
	for _, shard := range p.ShardList() {
		size := shard.MaxConnections()
		add("shard "+shard.Name, database{
			db: shard, slot: shard.Slot,
			steady: min(size, readerConnections) + processes - 1,
			peak:   size + (processes-1)*min(size, probeConnections),
		})
	}
	pooled := func(pool *pgxpool.Pool, steady, outside int) database {
		size := int(pool.Stat().MaxConns())
		return database{db: pool, steady: processes * (min(size, steady) + outside), peak: processes * (size + outside)}
	}
	for _, target := range p.Targets {
		if s, ok := target.(*store.Store); ok {
			add(s.Name(), pooled(s.Pool(), storeConnections, 1))
		}
	}
	add("control database", pooled(p.Control.Pool, 1, controlSessions))
	return all
}

// usageSQL takes the names of the pipeline's slots and databases on a server. Any role may see what it reads. A
// walsender that is still starting is left out, since it may be check's own probe on its way out.
const usageSQL = `
	SELECT (SELECT count(*) FROM pg_stat_replication WHERE state IS DISTINCT FROM 'startup' AND pid NOT IN (
	            SELECT active_pid FROM pg_replication_slots WHERE slot_name = ANY ($1) AND active)),
	       current_setting('max_wal_senders')::int,
	       (SELECT count(*) FROM pg_replication_slots WHERE slot_name <> ALL ($1)),
	       current_setting('max_replication_slots')::int,
	       (SELECT count(*) FROM pg_stat_activity
	        WHERE usesysid IS NOT NULL AND datid IS NOT NULL AND pid NOT IN (SELECT pid FROM pg_stat_replication)
	          AND NOT (datname = ANY ($2)
	                   AND application_name IN ('shardstream', current_setting('application_name')))),
	       current_setting('max_connections')::int,
	       current_setting('superuser_reserved_connections')::int
	           + coalesce(current_setting('reserved_connections', true)::int, 0)`

// measureServer takes the pipeline's databases on one server. It gives nil if that does not answer.
func measureServer(ctx context.Context, databases []database, processes int) *Capacity {
	c, plan := &Capacity{Processes: processes}, databases[0].plan
	slots, names := []string{}, []string{}
	for _, d := range databases {
		c.Databases, names = append(c.Databases, d.plan.Name), append(names, d.name)
		c.Connections.Pipeline += d.steady
		c.PeakConnections.Pipeline += d.peak
		if d.slot != "" {
			slots = append(slots, d.slot)
		}
	}
	var reserved int
	err := databases[0].db.QueryRow(ctx, usageSQL, slots, names).Scan(&c.Walsenders.Others, &c.Walsenders.Limit,
		&c.Slots.Others, &c.Slots.Limit, &c.Connections.Others, &c.Connections.Limit, &reserved)
	if err != nil {
		plan.warn("cannot count its server's connections: %v; try again", err)
		return nil
	}
	c.Walsenders.Pipeline, c.Slots.Pipeline = len(slots), len(slots)
	c.Connections.Limit -= reserved
	c.PeakConnections.Others, c.PeakConnections.Limit = c.Connections.Others, c.Connections.Limit
	c.report(plan, reserved)
	return c
}

// Name tells the server by its databases.
func (c *Capacity) Name() string {
	const most = 3
	if len(c.Databases) <= most {
		return strings.Join(c.Databases, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(c.Databases[:most-1], ", "), len(c.Databases)-most+1)
}

func (c *Capacity) report(plan *ServerPlan, reserved int) {
	const raise = "on the server of %s, %s%s: raise %s to at least %d and restart Postgres"
	replication := func(d Demand, what, setting string, spare int) {
		switch {
		case d.Pipeline == 0:
		case d.Total() > d.Limit:
			plan.problem(raise, c.Name(), d.describe(what), "", setting, d.Total()+spare)
		case d.Total()+spare > d.Limit:
			plan.warn(raise, c.Name(), d.describe(what), ", which leaves too few for pg_basebackup", setting,
				d.Total()+spare)
		}
	}
	replication(c.Walsenders, "walsenders", "max_wal_senders", backupWalsenders)
	replication(c.Slots, "replication slots", "max_replication_slots", backupSlots)

	const orLower = ", or lower pool_max_conns in the URLs"
	counted, wanted := fmt.Sprintf("connections (processes: %d)", c.Processes), c.PeakConnections.Total()+reserved
	if c.Connections.Total() > c.Connections.Limit {
		plan.problem(raise, c.Name(), c.Connections.describe(counted), "", "max_connections", wanted)
	} else if c.PeakConnections.Total() > c.PeakConnections.Limit {
		plan.warn(raise+orLower, c.Name(), "at a peak "+c.PeakConnections.describe(counted), "",
			"max_connections", wanted)
	}
}
