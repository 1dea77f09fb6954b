package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/shardstream/shardstream/internal/config"
)

// object is a JSON object, and so also YAML.
type object = map[string]any

// pipeline is one configuration of the binary, with default settings.
type pipeline struct {
	*bench
	fleet  *fleet
	config *config.Config
	path   string
	topic  *topic
	// setup is how long that command took.
	setup time.Duration
	// isPeer keeps its runs out of the profiles.
	isPeer bool
}

const indexName = "orders_by_email"

// indexOver configures one index on orders.
func indexOver(index object, stores ...*database) object {
	index["table"], index["normalize"] = "orders", []string{"lower"}
	if index["from"] != nil {
		delete(index, "table")
		delete(index, "columns")
	}
	named := object{}
	for i, store := range stores {
		named[fmt.Sprint("g", i+1)] = object{"url": store.url}
	}
	return object{"gsi": object{"stores": named, "indexes": object{indexName: index}}}
}

func byEmail() object {
	return object{"columns": []string{"customer_email"}, "include": []string{"status"}}
}

func (f *fleet) emailIndex() object { return indexOver(byEmail(), f.store) }

// anyTarget is for rows that run only capture, since a configuration needs a target.
func (f *fleet) anyTarget() object {
	return indexOver(object{"columns": []string{"customer_name"}}, f.store)
}

// newPipeline writes a configuration and sets it up.
func (b *bench) newPipeline(ctx context.Context, f *fleet, target object) (p *pipeline, err error) {
	name, shards, tables := b.newName("p"), object{}, object{}
	for i, shard := range f.shards {
		shards[fmt.Sprint("s", i+1)] = object{"url": shard.url}
	}
	for _, table := range f.tableNames() {
		tables[table] = object{"shard_key": "merchant_id"}
		if f.keyOnly {
			tables[table] = object{"shard_key": "merchant_id", "replica_identity": "key"}
		}
	}
	settings := object{
		"name": name, "kafka": object{"brokers": b.kafka.Addrs()}, "control": object{"url": f.store.url},
		"shards": shards, "tables": tables, "api": object{"listen": "127.0.0.1:0"},
	}
	maps.Copy(settings, target)
	p = &pipeline{bench: b, fleet: f, path: filepath.Join(b.dir, name+".yaml")}
	text, _ := json.MarshalIndent(settings, "", "  ") // maps of plain values cannot fail
	if err := os.WriteFile(p.path, text, 0o600); err != nil {
		return nil, err
	}
	if p.config, err = config.Load(p.path); err != nil {
		return nil, err
	}
	if p.topic, err = b.openTopic(p.config); err != nil {
		return nil, err
	}
	p.setup, err = p.command(ctx, "setup")
	return p, err
}

// newPipelines gives each run a pipeline that has had its first load, so that what follows reaches it as a backlog.
// Copies of one slot would not do: capture takes a replaced slot for lost history, and backfills.
func (b *bench) newPipelines(
	ctx context.Context, f *fleet, target object, count int,
) (pipelines []*pipeline, err error) {
	pipelines = make([]*pipeline, count)
	for i := range pipelines {
		if pipelines[i], err = b.newPipeline(ctx, f, target); err != nil {
			return nil, err
		}
	}
	running, err := startEach(pipelines)
	for i := 0; i < count && err == nil; i++ {
		err = running[i].explain(pipelines[i].wait(ctx))
	}
	if err != nil {
		return nil, err
	}
	return pipelines, inParallel(running, func(_ int, p *process) error { return p.stop(ctx) })
}

func startEach(pipelines []*pipeline, roles ...string) (running []*process, err error) {
	running = make([]*process, len(pipelines))
	for i, p := range pipelines {
		if running[i], err = p.start(roles...); err != nil {
			return nil, err
		}
	}
	return running, nil
}

// command runs one to its end, and gives the time that it took.
func (p *pipeline) command(ctx context.Context, args ...string) (time.Duration, error) {
	started := time.Now()
	running, err := p.spawn(p.binary, append(args, "--config", p.path)...)
	if err == nil {
		err = running.wait(ctx)
	}
	return time.Since(started), err
}

// start runs some roles, or all if none is named.
func (p *pipeline) start(roles ...string) (*process, error) { return p.startWith(nil, roles) }

// startMeasured is start for the process that a run is about, which is the one to profile.
func (p *pipeline) startMeasured(round int, roles ...string) (*process, error) {
	if p.profiles == "" || p.isPeer {
		return p.start(roles...)
	}
	return p.startWith([]string{
		"--cpu-profile", filepath.Join(p.profiles, fmt.Sprintf("%s-%d.pprof", p.row, round+1)),
	}, roles)
}

// startLoaded runs every role for a whole row, and waits for the first load.
func (p *pipeline) startLoaded(ctx context.Context) (*process, error) {
	running, err := p.startMeasured(0)
	if err != nil {
		return nil, err
	}
	return running, running.explain(p.wait(ctx))
}

func (p *pipeline) startWith(flags, roles []string) (*process, error) {
	for _, role := range roles {
		flags = append(flags, "--roles", role)
	}
	return p.spawn(p.binary, append([]string{"run", "--config", p.path}, flags...)...)
}

func (p *pipeline) wait(ctx context.Context) error {
	_, err := p.command(ctx, "wait", "--timeout", p.timeout().String())
	return err
}

const entriesTablesSQL = `SELECT format('%I.%I', schemaname, tablename) FROM pg_tables
	WHERE schemaname = 'shardstream__gsi_' || $1 AND tablename LIKE 'entries%'`

// entriesTable is the table in a store that holds the pipeline's index.
func (p *pipeline) entriesTable(ctx context.Context, store *database) (string, error) {
	return valueOf[string](ctx, store, entriesTablesSQL, p.config.Name)
}

// withoutMarker follows the name of an index's table in a query.
const withoutMarker = " WHERE entry <> ''"

// requireEntries adds up the fleet's store and any others.
func (p *pipeline) requireEntries(ctx context.Context, wanted int, others ...*database) error {
	total := 0
	for _, store := range append(others, p.fleet.store) {
		tables, err := valueOf[string](ctx, store,
			`SELECT string_agg('TABLE ' || name, ' UNION ALL ') FROM (`+entriesTablesSQL+`) t(name)`, p.config.Name)
		if err != nil {
			return err
		}
		found, err := valueOf[int](ctx, store, "SELECT count(*) FROM ("+tables+") entries"+withoutMarker)
		if err != nil {
			return err
		}
		total += found
	}
	return requireCount("index entries", total, wanted)
}
