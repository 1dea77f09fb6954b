//go:build long

package chaos_test

import (
	"context"
	"fmt"
	"strings"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/pg"
)

func (w *world) controlSchema() string { return "shardstream__control_" + w.Name }

// restoreControl takes the control database back to the start of this move, or of an earlier one.
func (m *mover) restoreControl(moveCommand) {
	m.load(m.Stores["g1"],
		"DROP SCHEMA "+m.controlSchema()+" CASCADE;\n"+m.controlDumps[m.dice.IntN(len(m.controlDumps))])
}

// restoreShard restores a shard from a dump, and so loses its slot, its OIDs and all that the move has done there
// since. If it is the tenant's owner, that includes handing the tenant over. The application is kept from the shard
// meanwhile, so that the watchers can go on expecting all of its writes.
func (m *mover) restoreShard(c moveCommand) {
	m.lanesAtRest[onShards].Lock()
	defer m.lanesAtRest[onShards].Unlock()
	s := m.shards[m.dice.IntN(len(m.shards))]
	handsOver := s.name == m.owner && c.alreadyDone == ""
	s.front.Refuse()
	defer s.front.Restore()
	m.awaitOn(s, `SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database()
		AND backend_type = 'client backend' AND pid <> pg_backend_pid() AND application_name = '')`)
	dump := m.client(s.Database, "", "pg_dump", "--no-owner")
	if handsOver {
		m.reshard("", c.args...)
	}

	s.proxy.Refuse()
	m.dropSlot(s)
	m.load(s.Database, fmt.Sprintf(`DROP PUBLICATION shardstream_%s;
		SELECT format('DROP SCHEMA %%I CASCADE', nspname) FROM pg_namespace
		WHERE nspname !~ '^(pg_|information_)' \gexec
		SET ROLE %s; CREATE SCHEMA public;
		%s`, m.Name, s.Role, dump))
	s.proxy.Restore()
	s.NoteRestore()
	if handsOver {
		m.awaitOn(s, "SELECT NOT shardstream_"+m.Name+".owns("+pg.Literal(m.tenant)+")")
	}
}

// awaitOn waits until a query is true on a shard that the application cannot reach.
func (m *mover) awaitOn(s *shard, query string) {
	rig.Until(m.T, query, func() bool { return m.client(s.Database, "", "psql", "-XAtc", query) == "t\n" })
}

func (w *world) load(d *rig.Database, script string) {
	w.client(d, script, "psql", "--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1", "-f-")
}

// client runs one of Postgres's programs on a database, until it succeeds.
func (w *world) client(d *rig.Database, input, program string, args ...string) (output string) {
	w.persist(func() (err error) {
		output, err = runWithOptions(d, "", input, program, args...)
		return err
	})
	return output
}

// runWithOptions runs one of Postgres's programs on a database once. options is its PGOPTIONS.
func runWithOptions(d *rig.Database, options, input, program string, args ...string) (output string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Timeout)
	defer cancel()
	command := d.Server.Client(ctx, d.Name, program, args...)
	command.Env = append(command.Env, "PGOPTIONS="+options)
	var stdout, stderr strings.Builder
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(input), &stdout, &stderr
	if err := command.Run(); err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, &stderr)
	}
	return stdout.String(), nil
}
