package split_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/lists"
)

// shell is one bash, which keeps its variables and background jobs from one block of commands to the next.
type shell struct {
	*world
	input io.Writer
	// ended gets a line after each block.
	ended *bufio.Reader
}

func (w *world) startShell(env []string) *shell {
	bash := exec.Command("bash", "-euo", "pipefail")
	bash.Dir, bash.Env, bash.SysProcAttr = w.Dir, env, &syscall.SysProcAttr{Setpgid: true}
	input, err := bash.StdinPipe()
	require.NoError(w.t, err)
	ended, err := bash.StdoutPipe()
	require.NoError(w.t, err)
	require.NoError(w.t, bash.Start())
	kill := func() { _ = syscall.Kill(-bash.Process.Pid, syscall.SIGKILL) }
	stuck := time.AfterFunc(2*rig.Timeout, kill)
	w.t.Cleanup(func() {
		stuck.Stop()
		kill()
		_ = bash.Wait()
		if log, _ := os.ReadFile(filepath.Join(w.Dir, "shardstream.log")); w.t.Failed() {
			w.t.Logf("shardstream run:\n%s", log[max(0, len(log)-3000):])
		}
	})
	s := &shell{world: w, input: input, ended: bufio.NewReader(ended)}
	s.run(`trap 'kill $(jobs -p)' EXIT`) // in case this process is killed
	return s
}

func (s *shell) run(block string) {
	s.t.Helper()
	_, err := fmt.Fprintf(s.input, "{\n%s\n} </dev/null >>shell.log 2>&1\necho\n", block)
	require.NoError(s.t, err)
	_, err = s.ended.ReadString('\n')
	require.NoError(s.t, err, "%s\n%s", block, s.output())
}

func (s *shell) output() string { return readFile(s.t, filepath.Join(s.Dir, "shell.log")) }

// writes are those that the shop has seen commit.
func (s *shell) writes() []string {
	log, _ := os.ReadFile(filepath.Join(s.Dir, "writes.log"))
	return strings.Split(strings.TrimSpace(string(log)), "\n")
}

func (s *shell) awaitWrites(count int) {
	s.t.Helper()
	goal := len(s.writes()) + count
	rig.Until(s.t, "the shop has written more", func() bool {
		s.run("kill -0 $shop")
		return len(s.writes()) >= goal
	})
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

func TestTheGuideSplitsOneDatabaseIntoThreeUnderWrites(t *testing.T) {
	w := newWorld(t, "SELECT", "{}", 2)
	_, env := w.scripts(freeAddress(t))
	guide := readFile(t, "../../docs/first-split.md")
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(guide, -1)
	require.Regexp(t, `^(export .*\n)+$`, blocks[0][1], "the first block has the reader's own values")
	s := w.startShell(env)
	for _, block := range blocks[1:] {
		s.run(block[1])
		s.awaitWrites(5)
	}
	s.awaitWrites(100)
	s.run("kill $shop; wait $shop")
	t.Log(s.output())

	expected, actual := s.writes(), []string{}
	for name, shard := range w.Shards {
		actual = append(actual, rig.Column[string](shard, `
			SELECT 'merchant ' || m.id FROM merchants m JOIN products ON merchant_id = m.id WHERE m.id > 30
			UNION ALL
			SELECT concat_ws(' ', 'order', o.merchant_id, o.id) FROM orders o
			LEFT JOIN order_items i ON order_id = o.id AND i.merchant_id = o.merchant_id
			LEFT JOIN item_notes n ON item_id = i.id AND n.merchant_id = o.merchant_id
			UNION ALL SELECT 'unpaid order ' || id FROM orders WHERE status <> 'paid'
			UNION ALL SELECT 'order with no note ' || id FROM orders
			WHERE id NOT IN (SELECT order_id FROM order_items i JOIN item_notes ON item_id = i.id)
			UNION ALL SELECT 'wrong count of merchant ' || id FROM merchants m
			WHERE orders_placed <> (SELECT count(*) FROM orders WHERE merchant_id = m.id)`)...)
		merchants := rig.Column[string](shard, `SELECT id::text FROM merchants`)
		s.run("test $(shardstream route " + strings.Join(merchants, " ") + " | sort -u) = " + name)
		require.Positive(t, rig.Value[int](shard, `
			SELECT count(*) FROM orders, orders_id_seq WHERE id = last_value`), "%s has given out ids", name)
		require.Equal(t, 2, rig.Value[int](shard, `SELECT count(*) FROM countries`))
		w.requireDumpRestores(shard)
	}
	w.RequireSameLines("the shop's writes", expected, actual)
	for _, table := range []string{"merchants", "products", "orders", "order_items", "item_notes"} {
		ids := lists.FlatMap(lists.Keys(w.Shards), func(name string) []int {
			return rig.Column[int](w.Shards[name], "SELECT id FROM "+table)
		})
		require.Len(t, lists.Union(ids), len(ids), "two shards have the same id in %s", table)
	}
}

// requireDumpRestores loads a shard's dump into a new database, which validates every constraint.
func (w *world) requireDumpRestores(shard *rig.Database) {
	w.t.Helper()
	const constraints = `
		SELECT concat_ws(' ', conrelid::regclass, conname, pg_get_constraintdef(oid), convalidated) FROM pg_constraint
		WHERE connamespace = 'public'::regnamespace AND contype <> 'n' ORDER BY 1`
	restored := rig.NewDatabase(w.t, nil)
	w.runScript(restored.URL, w.dump(shard.URL, "--no-owner", "--no-privileges"))
	require.Equal(w.t, rig.Column[string](w.s1, constraints), rig.Column[string](restored, constraints))
	require.Len(w.t, lists.Filter(rig.Column[string](restored, constraints), func(constraint string) bool {
		return strings.Contains(constraint, "FOREIGN KEY") && strings.HasSuffix(constraint, " t")
	}), 6)
}
