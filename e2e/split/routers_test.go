package split_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

func TestTheManualShowsTheRoutersThatAreTested(t *testing.T) {
	page := readFile(t, "../../docs/routing.md")
	for _, script := range []string{"router.py", "router.mjs", "all_tenants.py"} {
		require.Contains(t, page, "\n"+readFile(t, "../../docs/examples/"+script)+"```\n", script)
	}
}

// driver is a script of testdata, which runs statements through a router.
type driver struct {
	t        *testing.T
	requests *json.Encoder
	answers  *json.Decoder
}

type answer struct {
	Rows  []string
	Error string
}

func (w *world) startDriver(env []string, program, script string) *driver {
	command := exec.Command(program, script)
	command.Dir, command.Env, command.Stderr = w.Dir, env, os.Stderr
	stack.DieWithParent(command)
	requests, err := command.StdinPipe()
	require.NoError(w.t, err)
	answers, err := command.StdoutPipe()
	require.NoError(w.t, err)
	require.NoError(w.t, command.Start())
	w.t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	return &driver{w.t, json.NewEncoder(requests), json.NewDecoder(answers)}
}

// try runs one transaction for a key or, if that is empty, one on every shard.
func (d *driver) try(key string, statements ...string) (a answer) {
	d.t.Helper()
	require.NoError(d.t, d.requests.Encode(map[string]any{"key": key, "statements": statements}))
	require.NoError(d.t, d.answers.Decode(&a))
	return a
}

func (d *driver) must(key string, statements ...string) []string {
	d.t.Helper()
	a := d.try(key, statements...)
	require.Empty(d.t, a.Error)
	return a.Rows
}

func TestTheManualsRoutersFollowAMove(t *testing.T) {
	w := newWorld(t, `
		CREATE TABLE accounts (name text PRIMARY KEY, balance int NOT NULL DEFAULT 0, fees int NOT NULL DEFAULT 0);
		CREATE TABLE rates (id int PRIMARY KEY);
		INSERT INTO accounts VALUES ('read'), ('update'), ('a&b c/é'), ('busy'), ('stays');`,
		`{accounts: {shard_key: name}, rates: {reference: s1, replicate: true}}`, 1)
	w.Must(w.initCommand("s2")...)
	process := w.Up()
	scripts, env := w.scripts(strings.TrimPrefix(process.URL(), "http://"))
	env = append(env, "SHARDS=s1 s2")
	// The application is a role with rights on its own tables only.
	role := w.newRole("LOGIN PASSWORD 'app'")
	for name, shard := range w.Shards {
		shard.Exec("GRANT ALL ON accounts, rates TO " + role)
		env = append(env, strings.ToUpper(name)+"_URL="+shard.Server.URLFor(role, "app", shard.Name))
	}
	python := w.startDriver(env, filepath.Join(scripts.Bin, "python3"), "driver.py")
	routers := []*driver{python, w.startDriver(env, "node", "driver.mjs")}
	read := func(key string) string { return fmt.Sprintf(`SELECT balance FROM accounts WHERE name = '%s'`, key) }
	add := func(key string) string {
		return fmt.Sprintf(`UPDATE accounts SET balance = balance + 1 WHERE name = '%s' RETURNING balance`, key)
	}
	for _, router := range routers {
		for _, key := range []string{"read", "update", "stays"} {
			require.Equal(t, []string{"0"}, router.must(key, read(key)))
		}
	}

	w.Must("reshard", "start", "--key", "read", "--key", "update", "--key", "a&b c/é", "--key", "busy", "--to", "s2",
		"--wait")
	// The job meets each tenant once, and both routers keep writing, while the keys go back and forth.
	charge := "UPDATE accounts SET fees = fees + 1 WHERE shardstream__app_" + w.Name + ".owns(name) RETURNING name"
	rounds := 0
	for _, action := range []string{"switch-writes", "rollback", "switch-writes"} {
		command := w.Spawn("reshard", action, "--budget", "2s", "--timeout", rig.Timeout.String())
		rig.Until(t, action+" has ended", func() bool {
			require.ElementsMatch(t, []string{"read", "update", "a&b c/é", "busy", "stays"}, python.must("", charge))
			for i, router := range routers {
				require.Equal(t, []string{fmt.Sprint(2*rounds + i + 1)}, router.must("busy", add("busy")))
			}
			rounds++
			return strings.Contains(command.Log(), "Next: ") || strings.Contains(command.Log(), "shardstream: ")
		})
		require.Zero(t, command.ExitStatus())
	}
	w.Must("reshard", "finish", "--grace", "0s")
	require.Equal(t, []int{rounds}, rig.Column[int](w.Shards["s2"], `SELECT DISTINCT fees FROM accounts`))

	for _, router := range routers {
		require.Equal(t, []string{"0"}, router.must("a&b c/é", read("a&b c/é")))
		require.Equal(t, "22012", router.try("stays", add("stays"), "SELECT 1 / 0").Error)
		require.Equal(t, []string{"0"}, router.must("stays", read("stays")), "a failed transaction is rolled back")
		require.Equal(t, "SS421", router.try("busy", "INSERT INTO rates VALUES (1) RETURNING id").Error,
			"a write to a reference table's copy is not run again elsewhere")
	}
	// Both still take s1 for the owner of these keys, and s1 no longer has their rows.
	process.Kill()
	for i, router := range routers {
		require.Equal(t, []string{"0"}, router.must("read", read("read")))
		require.Equal(t, []string{fmt.Sprint(i + 1)}, router.must("update", add("update")))
	}
}

// newRole creates a role on the shared server, and drops it when the test ends.
func (w *world) newRole(attributes string) string {
	role := stacktest.Name("role")
	w.s1.AsSuperuser("CREATE ROLE " + role + " " + attributes)
	w.t.Cleanup(func() {
		for _, shard := range w.Shards {
			if shard.Server == w.s1.Server {
				shard.AsSuperuser("DROP OWNED BY " + role + " CASCADE")
			}
		}
		w.s1.AsSuperuser("DROP ROLE " + role)
	})
	return role
}
