package reshard_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/e2e/shop"
)

// lookUp keeps asking for merchants with their rows. Each has one all the time, so any other answer is wrong.
func (w *world) lookUp() (stop func()) {
	ctx, cancel := context.WithCancel(w.t.Context())
	ended, answered := make(chan error, 1), 0
	ask := func(merchant int) error {
		response, err := http.Get(fmt.Sprintf(
			"%s/v1/indexes/merchants_by_email/lookup?rows=true&key=owner%d@example.com", *w.api.Load(), merchant))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		var answer rig.Answer
		err = json.NewDecoder(response.Body).Decode(&answer)
		if err != nil || len(answer.Matches) != 1 || answer.Matches[0].Row["merchant_id"] != strconv.Itoa(merchant) {
			return fmt.Errorf("merchant %d: %s %+v: %w", merchant, response.Status, answer, err)
		}
		return nil
	}
	go func() {
		var err error
		for ; ctx.Err() == nil && err == nil; answered++ {
			err = ask(1 + answered%w.shop.Merchants)
			time.Sleep(10 * time.Millisecond)
		}
		ended <- err
	}()
	return func() {
		cancel()
		require.NoError(w.t, <-ended)
		require.Greater(w.t, answered, w.shop.Merchants)
	}
}

func TestATenantMovesThereBackAndThereAgainWithEveryWrite(t *testing.T) {
	w := newShop(t)
	w.addShard()
	w.Set("placement", "{ring: {shards: [s1, s2]}}")
	w.up()
	writes, stopLookingUp := w.write(rig.Scale(100.0, 1000)), w.lookUp()
	tenant := w.tenantOnS1(0)

	w.Must("reshard", "start", "--key", fmt.Sprintf("0%d", tenant), "--to", "s3", "--wait")
	w.refused("switch-writes", moveCommand("finish")...)
	for _, step := range [][2]string{{"switch-writes", "s3"}, {"rollback", "s1"}, {"switch-writes", "s3"}} {
		w.do(step[0])
		require.Equal(t, step[1], w.route(tenant))
		require.Equal(t, []string{step[1]}, w.writers(tenant))
		writes.awaitMore()
	}
	w.refused("rollback", moveCommand("cancel")...)
	w.do("finish")

	stopLookingUp()
	writes.requireEachWriteOnce()
	require.Zero(t, w.orders("s1", tenant))
	require.Equal(t, []string{"s3"}, w.writers(tenant), "the fence outlives the move")
	w.RequireRight()
	reasons := rig.Column[string](w.Stores["g1"],
		`SELECT split_part(reason, ':', 1) FROM shardstream__control_`+w.Name+`.placements ORDER BY epoch`)
	require.Equal(t, []string{"setup", "start", "switch-writes", "rollback", "switch-writes", "finish"}, reasons)
}

func TestARollbackAndCancelKeepWhatWasWrittenOnTheNewShard(t *testing.T) {
	w := newShop(t)
	w.up()
	tenant := w.copyTenant()
	w.do("switch-writes")
	w.Shards["s2"].Exec(insertOrder(tenant, 500))
	w.Shards["s2"].Exec(`DELETE FROM orders WHERE merchant_id = $1 AND order_id <= 4`, tenant)
	w.do("rollback", "cancel")

	require.Equal(t, 17, w.orders("s1", tenant))
	require.Zero(t, w.orders("s2", tenant))
	require.Equal(t, []string{"s1"}, w.writers(tenant))
	require.Equal(t, "cancelled", w.MoveStatus().Phase)
	w.Must("backfill", "--shard", "s2")
	w.RequireRight()
}

func TestAFifthShardTakesAboutAFifthOfTheKeys(t *testing.T) {
	w := newWorld(t, rig.Options{Servers: rig.Shards(4)})
	w.FillShop(2000, 2000)
	w.Must("setup")
	w.addShard()
	w.Must("setup")

	ring := w.placementFile("placement: {ring: {}}")
	plan := rig.Decode[rig.MovePlan](t, w.Must("reshard", "plan", "--json", "--placement", ring))
	keys, rows := 0, int64(0)
	for _, flow := range plan.Flows {
		require.Equal(t, "s5", flow.To)
		keys, rows = keys+flow.Keys, rows+flow.Rows
	}
	require.InDelta(t, 400, keys, 60)
	require.EqualValues(t, 2*keys, rows, "a merchant and its order")
	require.Zero(t, w.MoveStatus().Move, "a plan changes nothing")
}

func TestALongPollAnswersAtTheCutoverWithReadAndWriteOwners(t *testing.T) {
	w := newShop(t)
	api := w.up()
	tenant := w.copyTenant()
	epoch := w.MoveStatus().Epoch
	require.Contains(t, api.Get(fmt.Sprintf("/v1/placement?after_epoch=%d&timeout=10ms", epoch)).Body, `"move"`)
	require.Equal(t, http.StatusBadRequest, api.Get("/v1/placement?after_epoch=soon").Status)

	for _, step := range [][2]string{{"switch-reads", "s2 s1"}, {"switch-writes", "s2 s2"}, {"rollback", "s1 s1"}} {
		command := w.Spawn(moveCommand(step[0])...)
		rig.Until(t, "the owners are "+step[1], func() bool {
			started := time.Now()
			routing, err := shop.FetchRouting(t.Context(), api.URL(), epoch)
			require.NoError(t, err)
			require.True(t, routing.Epoch > epoch || time.Since(started) >= 5*time.Second,
				"it answered early with nothing new")
			routes, err := routing.Compile()
			require.NoError(t, err)
			read, _ := routes.ReadOwner(strconv.Itoa(tenant))
			write, _ := routes.WriteOwner(strconv.Itoa(tenant))
			epoch = routing.Epoch
			return read+" "+write == step[1]
		})
		require.Zero(t, command.ExitStatus())
		email, owners := fmt.Sprintf("owner%d@example.com", tenant), strings.Fields(step[1])
		require.Equal(t, owners[0], api.Lookup("merchants_by_email", email).Matches[0].Shard)
		require.Equal(t, owners[1], api.Lookup("merchants_by_email", email, "rows=true").Matches[0].Shard,
			"rows come from the shard that cannot lag")
	}
}

func TestAPausedCopyStandsStillUntilResumed(t *testing.T) {
	w := newShop(t)
	w.up().Stop()
	w.Start("--roles", "reshard")
	tenant := w.tenantOnS1(0)
	w.Must("reshard", "start", "--key", strconv.Itoa(tenant), "--to", "s2")
	w.awaitStatus("the copy is queued", func(s rig.MoveStatus) bool { return s.Phase == "copying" })
	w.Must("reshard", "pause")
	rig.Until(t, "the copy is held", func() bool {
		return rig.Value[bool](w.Shards["s1"],
			`SELECT bool_and(held_until > now() + '1 day') FROM `+w.own("backfills")+` WHERE moving`)
	})

	// Capture reaches a backfill that was queued later, and so has passed the copy by.
	w.Start("--roles", "capture,gsi")
	w.Must("backfill", "--shard", "s1", "--table", "merchants")
	rig.Until(t, "the later backfill is done", func() bool {
		return rig.Value[bool](w.Shards["s1"],
			`SELECT bool_and(finished_at IS NOT NULL) FROM `+w.own("backfills")+` WHERE NOT moving`)
	})
	w.Wait()
	require.Zero(t, w.orders("s2", tenant))
	w.refused("a move is open", "teardown", "--yes")
	w.refused("paused", "reshard", "switch-writes", "--timeout", "0s")

	w.Must("reshard", "resume")
	w.awaitReady()
	require.Equal(t, 20, w.orders("s2", tenant))
	w.Must("teardown", "--yes", "--abandon-move")
}

func TestTheCopyWaitsWhileItsReplicaIsBehind(t *testing.T) {
	w := newShop(t)
	tenant := w.tenantOnS1(0)
	w.Shards["s1"].Exec(`INSERT INTO orders SELECT $1, n, NULL, '', '', 0 FROM generate_series(100, 2000) n`, tenant)
	w.up().Stop()
	w.Set("backfill.rows_per_second", "20")
	w.Start()
	stuck := w.setTrap(w.Shards["s2"], "merchants", "INSERT", "true", false)
	w.Shards["s2"].Exec(`ALTER TABLE merchants ENABLE ALWAYS TRIGGER trap`)
	w.Must("reshard", "start", "--key", strconv.Itoa(tenant), "--to", "s2")
	stuck.awaitSprung()
	held := func() bool {
		return rig.Value[bool](w.Shards["s1"],
			`SELECT bool_or(held_until > now()) FROM `+w.own("backfills")+` WHERE moving`)
	}
	rig.Until(t, "the copy is held", held)
	stuck.release()
	rig.Until(t, "the copy goes on", func() bool { return !held() && w.orders("s2", tenant) > 0 })
}
