//go:build long

package assumptions_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

// dump makes a backup of a database, and gives the function that puts the pipeline's schemas back as they are now.
func dump(r *rig.Rig, d *rig.Database) (restore func()) {
	run := func(input, program string, args ...string) string {
		command := d.Server.Client(r.T.Context(), d.Name, program, args...)
		var stderr strings.Builder
		command.Stdin, command.Stderr = strings.NewReader(input), &stderr
		output, err := command.Output()
		require.NoError(r.T, err, stderr.String())
		return string(output)
	}
	script := fmt.Sprintf("DROP SCHEMA IF EXISTS shardstream__gsi_%s, shardstream__control_%[1]s CASCADE;\n%s",
		r.Name, run("", "pg_dump"))
	return func() { run(script, "psql", "--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1", "-f-") }
}

// truncateSchema empties every table of one of the pipeline's schemas, "control" or "gsi".
func truncateSchema(r *rig.Rig, d *rig.Database, kind string) {
	d.Exec(`DO $$ BEGIN EXECUTE (
		SELECT 'TRUNCATE ' || string_agg(format('%I.%I', schemaname, tablename), ', ') FROM pg_tables
		WHERE schemaname = 'shardstream__` + kind + "_" + r.Name + `'); END $$`)
}

// placed is a pipeline whose tenant 2 starts on s1 with ten users. Its one store is also its control database.
type placed struct {
	*rig.Rig
	control *rig.Database
}

func newPlaced(t *testing.T) placed {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Stores: 1, Tables: `{users: {shard_key: k}}`, Indexes: `{by_email: {table: users, columns: [email]}}`,
		Schema: `CREATE TABLE users (k int NOT NULL, id int, email text, PRIMARY KEY (k, id))`,
	})
	r.Set("audit", "{rows_per_second: 0}")
	r.Set("placement", "{modulo: {shards: [s1, s2]}}")
	for _, shard := range r.Shards {
		shard.AllowReplica()
	}
	r.Shards["s1"].Exec(`INSERT INTO users SELECT 2, i, 'user' || i FROM generate_series(1, 10) i`)
	return placed{r, r.Stores["g1"]}
}

func (p placed) startMove(to string) { p.Must("reshard", "start", "--key", "2", "--to", to, "--wait") }

func (p placed) do(actions ...string) {
	p.T.Helper()
	for _, action := range actions {
		if action == "finish" || action == "cancel" {
			p.Must("reshard", action, "--grace", "100ms")
		} else {
			p.Must("reshard", action, "--budget", "2s", "--timeout", rig.Timeout.String())
		}
	}
}

// dumpWith is dump at a moment when the open move has been given a command, which it has yet to carry out.
func (p placed) dumpWith(process *rig.Process, action string) (restore func(), restarted *rig.Process) {
	process.Stop()
	command := p.Spawn("reshard", action)
	rig.Until(p.T, "the command is stored", func() bool {
		return strings.Contains(p.Must("reshard", "status", "--json"), `"order"`)
	})
	command.Kill()
	return dump(p.Rig, p.control), p.Start()
}

func (p placed) users(shard string) int {
	return rig.Value[int](p.Shards[shard], `SELECT count(*) FROM users WHERE k = 2`)
}

// requireOwner checks each way of asking for the tenant's shard. Only a lookup may refuse.
func (p placed) requireOwner(api *rig.Process, owner string) {
	p.T.Helper()
	require.Equal(p.T, owner+"\n", p.Must("route", "2"))
	for _, parameter := range []string{"rows=true", "rows=false"} {
		answer := api.Lookup("by_email", "user1", parameter)
		if answer.Status != http.StatusServiceUnavailable {
			require.Len(p.T, answer.Matches, 1, answer.Body)
			require.Equal(p.T, owner, answer.Matches[0].Shard, answer.Body)
		}
	}
}

func (p placed) requireReported() {
	p.T.Helper()
	for _, command := range []string{"check", "status"} {
		outcome := p.Try(command)
		require.Equal(p.T, 1, outcome.Status, outcome.Output())
		require.Regexp(p.T, `control database: it has been (emptied or )?restored`, outcome.Output())
	}
}

func (p placed) awaitRecovery() {
	p.T.Helper()
	rig.Until(p.T, "no problem is left", func() bool { return p.Try("status").Status == 0 })
	if p.MoveStatus().Open {
		p.Must("verify") // the rig's own comparison would count the move's copies
	} else {
		p.RequireRight()
	}
}

func TestTheShardsOutrankAControlDatabaseFromBeforeAFinishedMove(t *testing.T) {
	p := newPlaced(t)
	process := p.Up()
	beforeMove := dump(p.Rig, p.control)
	p.startMove("s2")
	beforeCutover := dump(p.Rig, p.control)
	p.do("switch-writes")
	afterCutover := dump(p.Rig, p.control)
	p.do("finish")
	for _, loss := range []struct {
		what string
		do   func()
	}{
		{"restored to before the move", beforeMove},
		{"restored to before the cutover", beforeCutover},
		{"restored to after the cutover", afterCutover},
		{"emptied", func() { truncateSchema(p.Rig, p.control, "control"); truncateSchema(p.Rig, p.control, "gsi") }},
		{"dropped", func() { p.control.Exec("DROP SCHEMA shardstream__control_" + p.Name + " CASCADE") }},
		{"rewound in place, as by a disk copy", func() {
			p.control.Exec(fmt.Sprintf(`UPDATE shardstream__control_%s.placements
				SET epoch = 1, spec = spec - 'directory' WHERE epoch = %d;
				DELETE FROM shardstream__control_%[1]s.placements WHERE epoch > 1`, p.Name, p.MoveStatus().Epoch))
		}},
	} {
		t.Log(loss.what)
		epoch := process.Get("/v1/placement").Epoch
		process.Stop()
		loss.do()
		api := p.Start("--roles", "api")
		require.GreaterOrEqual(t, api.Get("/v1/placement").Epoch, epoch)
		p.requireOwner(api, "s2")
		p.requireReported()
		require.Contains(t, p.Try("reshard", "start", "--key", "4", "--to", "s2").Output(), "restored")

		process = p.Start()
		p.awaitRecovery()
		p.requireOwner(api, "s2")
		api.Stop()
		require.False(t, p.MoveStatus().Open)
		require.Equal(t, []int{0, 10}, []int{p.users("s1"), p.users("s2")})
	}
	require.Equal(t, http.StatusOK, process.Lookup("by_email", "user1", "rows=true").Status)
	p.Must("check")
}

func TestACommandThatARestoreBringsBackIsNotCarriedOut(t *testing.T) {
	p := newPlaced(t)
	process := p.Up()
	p.startMove("s2")
	switching, process := p.dumpWith(process, "switch-writes")
	p.do("switch-writes", "rollback")

	// The coordinator is running, and the move is still open.
	switching()
	p.awaitRecovery()
	rig.Until(t, "the copy is verified", func() bool { return p.MoveStatus().Phase == "ready" })
	require.Zero(t, p.MoveStatus().Writes)
	p.requireOwner(process, "s1")

	p.do("switch-writes")
	finishing, process := p.dumpWith(process, "finish")
	rig.Until(t, "the move is finished", func() bool { return !p.MoveStatus().Open })
	p.startMove("s1")
	p.do("switch-writes")
	p.Shards["s1"].Exec(`INSERT INTO users VALUES (2, 11, 'user11')`)

	// The record says to delete the rows on s1, which a later move has made their owner again.
	finishing()
	p.requireOwner(process, "s1")
	p.awaitRecovery()
	require.Equal(t, 11, p.users("s1"))
	p.do("finish")
	require.Equal(t, []int{11, 0}, []int{p.users("s1"), p.users("s2")})

	switching()
	p.awaitRecovery()
	p.requireOwner(process, "s1")
	require.Equal(t, []int{11, 0}, []int{p.users("s1"), p.users("s2")})
}

func TestARecoveredMoveDeletesNoRowThatItHasNotCopied(t *testing.T) {
	p := newPlaced(t)
	process := p.Up()
	p.startMove("s2")
	p.do("switch-writes")
	p.EachShard(`CREATE TABLE notes (k int NOT NULL, id int, PRIMARY KEY (k, id))`)
	p.Shards["s1"].Exec(`INSERT INTO notes VALUES (2, 1)`)
	p.Merge("tables", `{notes: {shard_key: k}}`)
	p.Must("setup")
	stopped := func() bool { return strings.Contains(p.MoveStatus().Problem, "never copied") }
	rig.Until(t, "the move has stopped", stopped)

	truncateSchema(p.Rig, p.control, "control")
	process.AwaitLog("recovered the control database")
	rig.Until(t, "the move has stopped again", func() bool { return stopped() || p.MoveStatus().Phase == "ready" })
	require.Equal(t, 1, rig.Value[int](p.Shards["s1"], `SELECT count(*) FROM notes`))
}

// refuse makes a kind of statement on one of the pipeline's tables fail, which holds a move at a chosen step.
func refuse(d *rig.Database, event, table, when string) (allow func()) {
	d.Exec(fmt.Sprintf(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'held'; END $$;
		CREATE TRIGGER refuse AFTER %s ON %s FOR EACH ROW WHEN (%s) EXECUTE FUNCTION refuse()`, event, table, when))
	return func() { d.Exec(`DROP FUNCTION refuse CASCADE`) }
}

func TestARecoveredAdoptionStillDeletesNothing(t *testing.T) {
	p := newPlaced(t)
	process := p.Up()
	p.Shards["s2"].Exec(`SELECT shardstream_` + p.Name + `.skip();
		INSERT INTO users SELECT 2, i, 'user' || i FROM generate_series(1, 10) i`)
	allow := refuse(p.Shards["s2"], "UPDATE", "shardstream_"+p.Name+".units", "NEW.settled")
	p.Spawn("reshard", "adopt", "--key", "2", "--to", "s2")
	rig.Until(t, "the adoption is held", func() bool { return strings.Contains(p.MoveStatus().Waiting, "held") })
	process.Stop()
	allow()
	truncateSchema(p.Rig, p.control, "control")

	process = p.Start()
	process.AwaitLog(`"finished"`)
	p.requireOwner(process, "s2")
	require.Equal(t, []int{10, 10}, []int{p.users("s1"), p.users("s2")})
}

func TestAMoveThatOnlyOneShardHadClosedIsClosedOnTheOther(t *testing.T) {
	p := newPlaced(t)
	process := p.Up()
	p.startMove("s2")
	restore, ownership := dump(p.Rig, p.control), "shardstream_"+p.Name+".ownership"
	p.do("switch-writes")
	allow := refuse(p.Shards["s2"], "UPDATE", ownership, "NOT NEW.routing ? 'move'")
	p.Spawn("reshard", "finish", "--grace", "100ms")
	rig.Until(t, "the last step is held", func() bool { return strings.Contains(p.MoveStatus().Waiting, "held") })
	process.Stop()
	allow()
	restore()

	process = p.Start()
	rig.Until(t, "s2 has closed the move", func() bool {
		return rig.Value[bool](p.Shards["s2"], `SELECT NOT routing ? 'move' FROM `+ownership)
	})
	p.awaitRecovery()
	p.requireOwner(process, "s2")
	p.Shards["s2"].Exec(`TRUNCATE users`)
}

func TestARestoredPlacementIsRefusedWhileNoShardCanConfirmIt(t *testing.T) {
	p := newPlaced(t)
	proxies := map[string]*stacktest.Proxy{}
	for name, shard := range p.Shards {
		proxies[name] = stacktest.NewProxy(t, shard.Server.Addr())
		p.Set("shards."+name+".url", "%q", proxies[name].URL(shard.URL))
	}
	process := p.Up()
	restore := dump(p.Rig, p.control)
	p.startMove("s2")
	p.do("switch-writes", "finish")
	process.Stop()
	restore()
	proxies["s1"].Refuse()
	proxies["s2"].Refuse()

	process = p.Start()
	require.Contains(t, p.Try("route", "2").Stderr, "restored")
	require.Equal(t, http.StatusServiceUnavailable, process.Get("/v1/placement").Status)
	require.Equal(t, http.StatusServiceUnavailable, process.Get("/v1/route?key=2").Status)
	require.Equal(t, http.StatusServiceUnavailable, process.Lookup("by_email", "user1").Status)

	// Either shard of a move knows of it.
	proxies["s1"].Restore()
	process.AwaitLog("recovered the control database")
	rig.Until(t, "the API answers", func() bool { return process.Get("/v1/placement").Status == http.StatusOK })
	p.requireOwner(process, "s2")
	proxies["s2"].Restore()
	p.awaitRecovery()
}

func TestWhatSetupAppliedOutlastsARestoreOfTheControlDatabase(t *testing.T) {
	p := newPlaced(t)
	p.Set("placement", "{modulo: {shards: [s2, s1]}}")
	p.Must("setup")
	restore := dump(p.Rig, p.control)
	p.Set("placement", "{modulo: {shards: [s1, s2]}}")
	p.Merge("gsi.indexes", `{by_id: {table: users, columns: [id]}}`)
	p.Must("setup")

	restore()
	require.Equal(t, "s1\n", p.Must("route", "2"))
	p.requireReported()
	process := p.Start()
	p.awaitRecovery()
	require.Len(t, process.Lookup("by_id", "1").Matches, 1)

	process.Stop()
	truncateSchema(p.Rig, p.control, "control")
	p.Must("setup")
	p.Must("check")
	require.Equal(t, "s1\n", p.Must("route", "2"))
}
