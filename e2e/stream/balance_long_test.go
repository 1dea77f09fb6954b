//go:build long

package stream_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/lists"
)

// behindProxies gives a proxy for each shard, and the pairs for startCapture that lead through them.
func (p *pipeline) behindProxies() (links []*stacktest.Proxy, pairs []string) {
	for _, name := range lists.Keys(p.Shards) {
		shard := p.Shards[name]
		link := stacktest.NewProxy(p.T, shard.Server.Addr())
		links, pairs = append(links, link), append(pairs, shard.URL, link.URL(shard.URL))
	}
	return links, pairs
}

func TestAProcessHasShardsOnlyWhileItReachesThem(t *testing.T) {
	t.Parallel()
	p := newFleet(t, 4)
	first, _ := p.upSeparately()
	finish := p.count()
	links, pairs := p.behindProxies()
	each := func(act func(*stacktest.Proxy)) {
		for _, link := range links {
			act(link)
		}
	}
	each((*stacktest.Proxy).Refuse)
	second := p.startCapture(pairs...)
	second.AwaitLog("capture stopped")
	p.awaitHeartbeats(4)
	require.Zero(t, first.Metric("shardstream_capture_handovers_total"))
	require.NotContains(t, p.Try("status").Stdout, "capture stopped")

	each((*stacktest.Proxy).Restore)
	p.awaitSpread(first, second)
	p.requireTakeover(func() { each((*stacktest.Proxy).BlackHole) })
	p.awaitSpread(first)
	each((*stacktest.Proxy).Cut)
	each((*stacktest.Proxy).Restore)
	p.awaitSpread(first, second)
	finish()
	require.Equal(t, 1, p.era())
}

func TestCaptureIsTakenOverWhileTheControlDatabaseIsDown(t *testing.T) {
	t.Parallel()
	p := newFleet(t, 4)
	control := rig.NewDatabase(t, nil)
	link := stacktest.NewProxy(t, control.Server.Addr())
	p.Set("control.url", "%q", link.URL(control.URL))
	first, _ := p.upSeparately()
	second := p.startCapture()
	p.awaitSpread(first, second)
	finish := p.count()

	link.BlackHole()
	first.Kill()
	p.awaitSpread(second)
	third := p.startCapture()
	second.Stop()
	p.awaitSpread(third)

	link.Restore()
	fourth := p.startCapture()
	p.awaitSpread(third, fourth)
	finish()
	require.Equal(t, 1, p.era())
}

func TestAFrozenProcessGetsItsShareBackAndAPausedShardCountsForNobody(t *testing.T) {
	t.Parallel()
	p := newFleet(t, 6)
	first, _ := p.upSeparately()
	second := p.startCapture()
	p.awaitSpread(first, second)
	p.requireTakeover(second.Freeze)
	p.awaitSpread(first)
	p.Must("shard", "pause", "s1")
	p.Must("shard", "pause", "s2")
	second.Thaw()
	rig.Until(t, "each process reads two shards", func() bool {
		return first.Metric("shardstream_capture_reading") == 2 && second.Metric("shardstream_capture_reading") == 2
	})
	p.Must("shard", "resume", "s1")
	p.Must("shard", "resume", "s2")
	p.awaitSpread(first, second)
	p.RequireRight()
}

func TestShardsSpreadOverTheProcessesAndAStandbyHoldsNoWalsender(t *testing.T) {
	t.Parallel()
	p := newFleet(t, 12)
	first, api := p.upSeparately()
	backfillsSQL := `SELECT max(id) FROM ` + p.own() + `.backfills`
	backfills := p.sumOverShards(backfillsSQL)
	finish, prober := p.count(), api.Probe("users")

	second, third := p.startCapture(), p.startCapture()
	p.awaitSpread(first, second, third)
	p.awaitHeartbeats(2)
	prober.RequireAllOK()
	require.Zero(t, sumOfMetric("capture_errors_total", first, second, third))
	require.EqualValues(t, 8, first.Metric("shardstream_capture_handovers_total"))
	require.Equal(t, 12, p.sumOverShards(`SELECT count(*) FROM pg_stat_activity
		WHERE backend_type = 'walsender' AND datname = current_database()`))
	rig.Until(t, "status names the readers", func() bool { return slices.Equal(p.readers(), []int{4, 4, 4}) })

	third.Kill()
	p.awaitSpread(first, second)
	finish()
	require.Equal(t, 12, p.sumOverShards(`SELECT era FROM `+p.own()+`.state`))
	require.Equal(t, backfills, p.sumOverShards(backfillsSQL))
}
