package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/sink/managed"
)

// format is the version of the private database's tables.
const format = 1

// ownComment starts the comment of every table and view that this package makes.
const ownComment = "shardstream "

var formatComment = fmt.Sprintf("%sformat %d", ownComment, format)

const (
	viewsTable       = "views"
	checkpointsTable = "checkpoints"
	deadLettersTable = "dead_letters"
	floorsTable      = "floors"
	purgesTable      = "purges"
	freshnessView    = "freshness"
)

// bookkeeping lists the private database's own tables. versions has the arguments of a table's ReplacingMergeTree.
var bookkeeping = []struct{ name, columns, versions, key string }{
	{
		name: viewsTable, versions: "revision, dropped", key: "name, generation",
		columns: "name String, generation Int64, id String, serving Bool, definition String, format UInt32, " +
			"revision UInt64, dropped UInt8",
	},
	{
		name: checkpointsTable, versions: "revision", key: "partition",
		columns: "partition Int64, revision UInt64, ledger String",
	},
	{
		name: deadLettersTable, versions: "_version, _deleted", key: "view, identity",
		columns: "view String, identity String, table String, reason String, " +
			"at DateTime64(3, 'UTC') DEFAULT now64(3), " + versionColumns,
	},
	{
		name: floorsTable, versions: "floor", key: "view, partition",
		columns: "view String, partition UInt32, floor UInt64",
	},
	{
		name: purgesTable, versions: "started", key: "view",
		columns: "view String, started DateTime64(3, 'UTC')",
	},
}

// Prepare checks the server and gives the steps for the databases and the bookkeeping that are missing.
func (t *Target) Prepare(ctx context.Context) ([]managed.Step, error) {
	checks := []func(context.Context) error{t.checkVersion, t.checkGrants, t.checkCluster, t.requireNoRestore}
	for _, check := range checks {
		if err := check(ctx); err != nil {
			return nil, err
		}
	}
	var steps []managed.Step
	for _, database := range []string{t.public, t.private} {
		var exists uint8
		if err := t.one(ctx, "EXISTS DATABASE "+identifier(database), &exists); err != nil {
			return nil, err
		}
		if exists == 0 {
			steps = append(steps, t.createDatabase(database))
		}
	}
	var comments map[string]string
	query := "SELECT mapFromArrays(groupArray(name), groupArray(comment)) FROM system.tables WHERE database = " +
		literal(t.private)
	if err := t.one(ctx, query, &comments); err != nil {
		return nil, err
	}
	for _, object := range t.bookkeepingObjects() {
		comment, exists := comments[object.name]
		if !exists {
			steps = append(steps, object.steps...)
		} else if comment != formatComment {
			return nil, fmt.Errorf("%s is marked %q and this build reads %q: "+
				"upgrade shardstream, or drop the table if it is not Shardstream's",
				t.table(object.name), comment, formatComment)
		}
	}
	if _, exists := comments[viewsTable]; !exists {
		return steps, nil
	}
	unrecorded, err := t.dropUnrecorded(ctx, comments)
	return append(steps, unrecorded...), err
}

func (t *Target) createDatabase(name string) managed.Step {
	return t.step("CREATE DATABASE IF NOT EXISTS " + identifier(name) + t.onCluster())
}

type object struct {
	name  string
	steps []managed.Step
}

func (t *Target) bookkeepingObjects() (objects []object) {
	for _, table := range bookkeeping {
		// These tables get a small insert each second. Merged parts are synced to disk, so that it is safe to remove
		// the parts which they replace after only ten seconds.
		objects = append(objects, object{table.name, []managed.Step{t.step(fmt.Sprintf(
			"CREATE TABLE IF NOT EXISTS %s%s (%s)\n%s ORDER BY (%s)\n%s, min_rows_to_fsync_after_merge = 1, "+
				"old_parts_lifetime = 10\nCOMMENT %s",
			t.table(table.name), t.onCluster(), table.columns, t.engine(table.name, table.versions), table.key,
			t.durabilitySettings(), literal(formatComment)))}})
	}
	return append(objects, object{freshnessView, t.freshnessSteps()})
}

func (t *Target) checkVersion(ctx context.Context) error {
	var version string
	if err := t.one(ctx, "SELECT version()", &version); err != nil {
		return fmt.Errorf("analytics.url: %w", err)
	}
	var year, month int
	if _, err := fmt.Sscanf(version, "%d.%d", &year, &month); err == nil && year*100+month < 2503 {
		return fmt.Errorf("ClickHouse is version %s: upgrade it to 25.3 or later", version)
	}
	return nil
}

func (t *Target) privileges() []string {
	grants := []string{
		// Replacing a view takes INSERT and CREATE TABLE.
		"SELECT, INSERT, CREATE DATABASE, CREATE TABLE, CREATE VIEW, DROP VIEW, DROP TABLE, DROP DATABASE ON " +
			identifier(t.public) + ".*",
		"SELECT, INSERT, ALTER TABLE, OPTIMIZE, CREATE DATABASE, CREATE TABLE, CREATE VIEW, DROP VIEW, DROP TABLE, " +
			"DROP DATABASE ON " + identifier(t.private) + ".*",
		"SELECT ON system.processes",
		"TABLE ENGINE ON ReplacingMergeTree",
	}
	if t.config.Replicated {
		grants = append(grants, "SYSTEM SYNC REPLICA ON "+identifier(t.private)+".*",
			"TABLE ENGINE ON ReplicatedReplacingMergeTree")
	}
	return grants
}

func grantSQL(privilege string) string { return "GRANT " + privilege + " TO <user>;" }

// Grants lists what the pipeline's user needs.
func (t *Target) Grants() []string { return lists.Map(t.privileges(), grantSQL) }

func (t *Target) checkGrants(ctx context.Context) error {
	var missing []string
	for _, grant := range t.privileges() {
		var granted uint8
		if err := t.one(ctx, "CHECK GRANT "+grant, &granted); err != nil {
			return err
		}
		if granted == 0 {
			missing = append(missing, grantSQL(grant))
		}
	}
	if len(missing) > 0 {
		return errors.New("the user in analytics.url lacks privileges: " + strings.Join(missing, " "))
	}
	return nil
}

// checkCluster refuses a cluster in which some host would lack rows. The target writes through one host only, so every
// other host must be a replica of it.
func (t *Target) checkCluster(ctx context.Context) error {
	if t.config.Cluster == "" {
		return nil
	}
	var shards, hosts uint64
	err := t.one(ctx, "SELECT uniqExact(shard_num), count() FROM system.clusters WHERE cluster = "+
		literal(t.config.Cluster), &shards, &hosts)
	switch {
	case err != nil:
		return err
	case hosts == 0:
		return fmt.Errorf("ClickHouse has no cluster %q: set analytics.cluster to a name in system.clusters",
			t.config.Cluster)
	case shards > 1:
		return fmt.Errorf("cluster %q has %d shards: set analytics.cluster to one with a single shard",
			t.config.Cluster, shards)
	case hosts > 1 && !t.config.Replicated:
		return fmt.Errorf("cluster %q has %d hosts: set analytics.replicated, so that each holds the rows",
			t.config.Cluster, hosts)
	}
	return nil
}

// Destroy drops the private database, and the analysts' unless they keep something of their own in it.
func (t *Target) Destroy() []managed.Step {
	drop := func(database string) managed.Step {
		return t.step("DROP DATABASE IF EXISTS " + identifier(database) + t.onCluster() + " SYNC")
	}
	public := drop(t.public)
	return []managed.Step{drop(t.private), {
		Text: "-- only if it is empty:\n" + public.Text,
		Run: func(ctx context.Context) error {
			var tables uint64
			query := "SELECT count() FROM system.tables WHERE database = " + literal(t.public)
			if err := t.one(ctx, query, &tables); err != nil || tables > 0 {
				return err
			}
			return public.Run(ctx)
		},
	}}
}
