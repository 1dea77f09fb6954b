package reshard_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

// trap stops the next transaction that makes some change to one of the pipeline's tables, as it commits.
type trap struct {
	w  *world
	db *rig.Database
	// release lets the transaction go on, which commits it or, for a trap that fails, rolls it back.
	release func()
}

func (w *world) setTrap(db *rig.Database, table, event, condition string, fails bool) *trap {
	w.t.Helper()
	ctx := w.t.Context()
	conn, err := db.Pool.Acquire(ctx)
	require.NoError(w.t, err)
	_, err = conn.Exec(ctx, fmt.Sprintf(`SELECT pg_advisory_lock(99);
		CREATE OR REPLACE FUNCTION public.trap() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$ BEGIN
			IF NOT pg_try_advisory_xact_lock_shared(99) THEN
				PERFORM pg_advisory_xact_lock_shared(99);
				ASSERT NOT TG_ARGV[0]::boolean;
			END IF;
			RETURN NULL;
		END $$;
		CREATE CONSTRAINT TRIGGER trap AFTER %s ON %s INITIALLY DEFERRED FOR EACH ROW WHEN (%s)
		EXECUTE FUNCTION public.trap(%t)`, event, table, condition, fails))
	require.NoError(w.t, err)
	return &trap{w: w, db: db, release: func() {
		defer conn.Release()
		_, err := conn.Exec(ctx, "SELECT pg_advisory_unlock(99); DROP TRIGGER trap ON "+table)
		require.NoError(w.t, err)
	}}
}

func (t *trap) awaitSprung() {
	t.w.t.Helper()
	rig.Until(t.w.t, "the trap is sprung", func() bool {
		return rig.Value[bool](t.db,
			`SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 99 AND NOT granted
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`)
	})
}

const allButReshard = "capture,gsi,api"

func TestTheCoordinatorIsKilledAtEachStepOfAMove(t *testing.T) {
	w := newShop(t)
	w.Must("setup")
	w.serving(w.Start("--roles", allButReshard))
	w.Wait()
	tenant, writes := w.tenantOnS1(0), w.write(50)
	s1, s2, control := w.Shards["s1"], w.Shards["s2"], w.Stores["g1"]
	moves, placements := "shardstream__control_"+w.Name+".moves", "shardstream__control_"+w.Name+".placements"
	entering := func(phase string) string { return fmt.Sprintf("NEW.progress ->> 'phase' = '%s'", phase) }

	// Each step is killed as it commits, which is then undone. The next coordinator goes on until the next trap.
	var command *rig.Process
	for _, step := range []struct {
		name                    string
		begin                   []string
		db                      *rig.Database
		table, event, condition string
		writers                 []string
	}{
		{"fencing the second shard",
			[]string{"reshard", "start", "--key", strconv.Itoa(tenant), "--to", "s2", "--wait"},
			s2, w.own("units"), "INSERT", "true", nil},
		{"asking for the copy", nil, s1, w.own("backfills"), "INSERT", "NEW.moving", []string{"s1"}},
		{"beginning the copy", nil, control, moves, "UPDATE", entering("copying"), []string{"s1"}},
		{"ending the verification", nil, control, moves, "UPDATE", entering("ready"), []string{"s1"}},
		{"switching reads", moveCommand("switch-reads"), control, placements, "INSERT", "true", []string{"s1"}},
		{"closing the source", moveCommand("switch-writes"),
			s1, w.own("units"), "UPDATE", "NOT NEW.owned", []string{"s1"}},
		{"opening the destination", nil, s2, w.own("units"), "UPDATE", "NEW.owned", []string{}},
		{"publishing the cutover", nil, control, placements, "INSERT", "true", []string{"s2"}},
		{"republishing", moveCommand("finish"), s2, w.own("backfills"), "INSERT", "NEW.moving", []string{"s2"}},
		{"having deleted the copies", nil, control, moves, "UPDATE", entering("sealing"), []string{"s2"}},
		{"sealing the second shard", nil, s2, w.own("ownership"), "UPDATE", "NOT NEW.routing ? 'move'", []string{"s2"}},
	} {
		t.Log(step.name)
		if step.begin != nil && command != nil {
			coordinator := w.Start("--roles", "reshard")
			require.Zero(t, command.ExitStatus(), command.Log())
			coordinator.Kill()
		}
		trap := w.setTrap(step.db, step.table, step.event, step.condition, true)
		if step.begin != nil {
			command = w.Spawn(step.begin...)
		}
		coordinator := w.Start("--roles", "reshard")
		trap.awaitSprung()
		coordinator.Kill()
		trap.release()
		if step.writers != nil {
			require.ElementsMatch(t, step.writers, w.writers(tenant), step.name)
		}
	}
	w.Start("--roles", "reshard")
	require.Zero(t, command.ExitStatus(), command.Log())
	writes.awaitMore()
	writes.requireEachWriteOnce()
	require.Equal(t, "s2", w.route(tenant))
	w.RequireRight()
}

func TestACoordinatorThatFrozeInACutoverWakesAfterARollback(t *testing.T) {
	w := newShop(t)
	w.Must("setup")
	w.serving(w.Start("--roles", allButReshard))
	late := w.Start("--roles", "reshard")
	tenant := w.copyTenant()
	writes := w.write(50)

	// It is frozen with the source closed, and its commit of the destination still to send.
	trap := w.setTrap(w.Shards["s1"], w.own("units"), "UPDATE", "NOT NEW.owned", false)
	switching := w.Spawn(moveCommand("switch-writes")...)
	trap.awaitSprung()
	late.Freeze()
	trap.release()
	successor := w.Start("--roles", "reshard")
	require.Zero(t, switching.ExitStatus(), switching.Log())
	successor.AwaitLog("completing an interrupted cutover")
	writes.awaitMore()
	w.do("rollback")
	epoch := w.MoveStatus().Epoch

	late.Thaw()
	late.AwaitLog("resharding is interrupted")
	require.Equal(t, []string{"s1"}, w.writers(tenant))
	require.Equal(t, epoch, w.MoveStatus().Epoch)
	w.do("cancel")
	writes.requireEachWriteOnce()
	w.RequireRight()
}

func TestTheControlDatabaseIsLostDuringAMoveAndAfterIt(t *testing.T) {
	w := newShop(t)
	running := w.up()
	tenant := w.copyTenant()
	w.do("switch-writes")
	lose := func() {
		running.Kill()
		w.Stores["g1"].Exec("DROP SCHEMA shardstream__control_" + w.Name + " CASCADE")
		require.Equal(t, "s2", w.route(tenant), "the shards are asked")
		w.Must("setup")
	}
	lose()
	w.Shards["s2"].Exec(insertOrder(tenant, 500))
	running = w.Start()
	w.awaitStatus("the move is resumed", func(s rig.MoveStatus) bool { return s.Open && s.Writes == 1 })
	w.do("finish")
	require.Equal(t, []int{0, 21}, []int{w.orders("s1", tenant), w.orders("s2", tenant)})

	epoch := w.MoveStatus().Epoch
	lose()
	require.Greater(t, w.MoveStatus().Epoch, epoch)
	require.Equal(t, "s2", w.route(tenant))

	w.Set("placement", "{ring: {vnodes: 7}}")
	w.refused("only a move can change it", "setup")
	w.Set("placement", `{ring: {}, directory: {"%d": s2}}`, tenant)
	w.Must("setup")
}

func TestAShardRestoredToBeforeItsCutoverStopsTheMoveUntilTheKeysAreTakenBack(t *testing.T) {
	w := newShop(t)
	running := w.up()
	tenant := w.copyTenant()
	w.do("switch-writes")
	w.Shards["s2"].Exec(insertOrder(tenant, 500))
	rig.Until(t, "the old shard has the write", func() bool { return w.orders("s1", tenant) == 21 })
	running.Stop()
	w.dropSlot("s2")
	w.Shards["s2"].Exec(fmt.Sprintf(`SELECT %s(); DELETE FROM orders WHERE merchant_id = %d;
		DELETE FROM merchants WHERE merchant_id = %[2]d;
		DELETE FROM %s; UPDATE %s SET routing = NULL; DROP SCHEMA shardstream__replica_%s CASCADE`,
		w.own("skip"), tenant, w.own("units"), w.own("ownership"), w.Name))
	w.Start()

	w.awaitProblem("has lost the rows that it was handed")
	_, statement, _ := strings.Cut(w.MoveStatus().Problem, "run there: ")
	w.Shards["s1"].Exec(statement)
	rig.Until(t, "the copy is made again", func() bool { return w.orders("s2", tenant) == 21 })
	require.Equal(t, []string{"s1"}, w.writers(tenant))
	w.do("cancel")
	require.Equal(t, 21, w.orders("s1", tenant))
	w.RequireRight()
}
