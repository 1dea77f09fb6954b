package stream_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

// A dump closes the holes that dropped columns leave, and gives enums and partitions new OIDs.
const upgradedSQL = schemaSQL + `;
	CREATE TYPE mood AS ENUM ('calm', 'glad');
	ALTER TABLE users DROP body, ADD mood mood DEFAULT 'calm', ADD doubled bigint GENERATED ALWAYS AS (2 * id) STORED;
	CREATE TABLE events (LIKE notes INCLUDING ALL) PARTITION BY HASH (id);
	CREATE TABLE events_0 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE TABLE events_1 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 1);
	CREATE TABLE before (LIKE notes INCLUDING ALL);
	CREATE TABLE after (LIKE notes INCLUDING ALL);`

func TestAnUpgradeDuringAPauseBackfillsOnlyTheTablesThatChanged(t *testing.T) {
	t.Parallel()
	old := stacktest.NewPostgres(t, stack.PostgresOptions{Version: rig.Scale("", "15")})
	p := newPipeline(t, rig.Options{Servers: []*stack.Postgres{old}, Schema: upgradedSQL, Tables: tables})
	for _, name := range []string{"users", "notes", "events", "before", "after"} {
		p.shard.Exec(insert(name, 1, 20))
		p.Set("tables."+name, `{shard_key: tenant}`)
		p.Set("gsi.indexes."+name, `{table: %s, columns: [email], include: ["n"]}`, name)
	}
	p.Set("tables.users.exclude", `[doubled]`)
	p.Set("gsi.indexes.users.include", `[mood]`)
	process := p.Up()
	backfilled := p.watchBackfills()

	p.pause()
	p.shard.Exec(`DELETE FROM notes WHERE id = 1; ALTER TABLE before ALTER "n" TYPE int USING 5`)
	next := stacktest.NewPostgres(t, stack.PostgresOptions{})
	rig.Scale(p.dumpAndRestore, p.upgrade)(old, next)
	url := next.URLFor(p.shard.Role, p.shard.Password, p.shard.Name)
	p.shard.Reconnect(url)
	p.shard.Exec(`ALTER TABLE after ALTER email TYPE text USING upper(email)`)
	// Postgres 18 would refuse this, for the generated column, under the identity and publication of an older version.
	p.shard.Exec(`UPDATE users SET mood = 'glad' WHERE false`)
	p.Set("shards.s1.url", "%q", url)
	process.Stop()
	p.Start()
	p.resume()

	p.shard.Exec(`UPDATE users SET mood = 'glad' WHERE id < 5; DELETE FROM events WHERE id < 5`)
	p.RequireRight()
	require.Equal(t, []string{"after", "before", "notes"}, backfilled())
}

func (p *pipeline) dumpAndRestore(from, to *stack.Postgres) {
	ctx, dump := p.T.Context(), filepath.Join(p.Dir, "dump")
	require.NoError(p.T,
		to.Exec(ctx, fmt.Sprintf(`CREATE ROLE %s LOGIN REPLICATION PASSWORD '%s'`, p.shard.Role, p.shard.Password)))
	p.run(exec.CommandContext(ctx, filepath.Join(to.BinDir(), "pg_dump"), "--format=custom",
		"--file="+dump, from.DatabaseURL(p.shard.Name)))
	p.run(exec.CommandContext(ctx, filepath.Join(to.BinDir(), "pg_restore"), "--create", "--dbname="+to.URL(), dump))
	require.NoError(p.T, from.Kill())
}

func (p *pipeline) upgrade(from, to *stack.Postgres) {
	ctx := p.T.Context()
	require.NoError(p.T, from.Stop(ctx))
	require.NoError(p.T, to.Stop(ctx))
	data, err := os.Stat(to.DataDir())
	require.NoError(p.T, err)
	var account *syscall.Credential
	if owner := data.Sys().(*syscall.Stat_t); os.Geteuid() == 0 {
		account = &syscall.Credential{Uid: owner.Uid, Gid: owner.Gid}
	}
	tool := func(name string, args ...string) {
		command := exec.CommandContext(ctx, filepath.Join(to.BinDir(), name), args...)
		command.Dir, command.SysProcAttr = filepath.Dir(to.DataDir()), &syscall.SysProcAttr{Credential: account}
		command.Env = append(os.Environ(), "PGPASSWORD=postgres")
		p.run(command)
	}
	if to.Major() >= 18 {
		tool("pg_checksums", "--disable", "--no-sync", to.DataDir()) // they became the default, and have to match
	}
	tool("pg_upgrade", "--no-sync", "--username=postgres",
		"--old-bindir="+from.BinDir(), "--old-datadir="+from.DataDir(), "--new-datadir="+to.DataDir())
	require.NoError(p.T, to.Start(ctx))
}

func (p *pipeline) run(command *exec.Cmd) {
	p.T.Helper()
	output, err := command.CombinedOutput()
	require.NoError(p.T, err, "%s:\n%s", strings.Join(command.Args, " "), output)
}
