package main

import (
	"context"
	"fmt"
	"time"
)

const loadSeconds = "first load s"

// tenfoldTenants compares a first load of a thousand tenants' schemas with one of a hundred.
func tenfoldTenants(ctx context.Context, b *bench) (outcome, error) {
	tenants := b.sized(1000)
	size := fmt.Sprintf("%s schemas of %d tables on 2 shards, beside %s",
		count(tenants), len(tenantTables), count(tenants/10))
	return b.compare(ctx, size, []contender{b.loadingTenants(ours, tenants), b.loadingTenants(tenth, tenants/10)},
		atMost(10, setupSeconds, tenth), atMost(10, loadSeconds, tenth))
}

var tenantTables = []string{"orders", "users", "invoices"}

const rowsOfATenant = 20

func (b *bench) loadingTenants(name string, tenants int) contender {
	return contender{name, func(ctx context.Context, round int) (sample, error) {
		f, err := b.newFleet(ctx, overShards(2))
		if err != nil {
			return nil, err
		}
		if err := f.addTenants(ctx, 0, tenants); err != nil {
			return nil, err
		}
		settings, tables := f.emailIndex(), object{}
		for _, table := range tenantTables {
			tables[table] = object{"schemas": "tenant_*"}
		}
		settings["tables"] = tables
		p, err := b.newPipeline(ctx, f, settings)
		if err != nil {
			return nil, err
		}
		p.isPeer = name != ours
		return p.timeTenants(ctx, round, tenants)
	}}
}

func (p *pipeline) timeTenants(ctx context.Context, round, tenants int) (sample, error) {
	started := time.Now()
	running, err := p.startMeasured(round)
	if err != nil {
		return nil, err
	}
	if err := running.explain(p.wait(ctx)); err != nil {
		return nil, err
	}
	measured := sample{{setupSeconds, p.setup.Seconds()}, {loadSeconds, time.Since(started).Seconds()}}
	started = time.Now()
	if err := p.fleet.addTenants(ctx, tenants, tenants+1); err != nil {
		return nil, err
	}
	if err := running.explain(p.wait(ctx)); err != nil {
		return nil, err
	}
	measured = append(measured, reading{"one more tenant s", time.Since(started).Seconds()})
	if err := running.stop(ctx); err != nil {
		return nil, err
	}
	return measured, p.requireEntries(ctx, (tenants+1)*rowsOfATenant)
}

// addTenants deals the schemas with these numbers out to the shards.
func (f *fleet) addTenants(ctx context.Context, from, to int) error {
	return inParallel(f.shards, func(i int, shard *database) error {
		var statements []string
		for n := from + i; n < to; n += len(f.shards) {
			sql := fmt.Sprintf("SET LOCAL synchronous_commit = off; CREATE SCHEMA tenant_%d;", n)
			for _, table := range tenantTables {
				sql += fmt.Sprintf(`CREATE TABLE tenant_%d.%s (id int PRIMARY KEY, customer_email text, status text);
					INSERT INTO tenant_%[1]d.%s SELECT n, n || '@t%[1]d.example.com', 'paid'
					FROM generate_series(1, %[3]d) n;`,
					n, table, rowsOfATenant)
			}
			statements = append(statements, sql)
		}
		return shard.exec(ctx, statements...)
	})
}
