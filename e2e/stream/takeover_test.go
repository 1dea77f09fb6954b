package stream_test

import (
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

var assignment = regexp.MustCompile(`"partitions":\[([\d,]*)\]`)

// upTwice runs two processes with all roles. Each captures half of the shards, and consumes half of the partitions.
func (p *pipeline) upTwice() (first, second *rig.Process) {
	p.T.Helper()
	first, second = p.Up(), p.Start()
	rig.Until(p.T, "the processes share the partitions", func() bool {
		for _, process := range []*rig.Process{first, second} {
			if all := assignment.FindAllStringSubmatch(process.Log(), -1); len(all) == 0 ||
				len(all[len(all)-1][1]) != len("0,1") {
				return false
			}
		}
		return true
	})
	p.awaitSpread(first, second)
	return first, second
}

// requireTakeover holds the time to its promise only at the full scale, since any time can pass on a busy machine.
func (p *pipeline) requireTakeover(fault func()) {
	p.T.Helper()
	started := time.Now()
	fault()
	p.Wait()
	p.T.Logf("taken over in %.1f s", time.Since(started).Seconds())
	require.Less(p.T, time.Since(started), rig.Scale(rig.Timeout, 15*time.Second))
}

func twoBusyShards(t *testing.T) *pipeline {
	p := newPipeline(t, rig.Options{Servers: rig.Shards(2)})
	p.shard.Exec(insert("users", 1, 4))
	p.Shards["s2"].Exec(insert("users", 5, 8))
	return p
}

func TestAnotherProcessTakesOverFromAKilledOne(t *testing.T) {
	t.Parallel()
	p := twoBusyShards(t)
	first, second := p.upTwice()
	finish := p.count()
	p.awaitHeartbeats(1)
	p.requireTakeover(first.Kill)
	require.EqualValues(t, 2, second.Metric("shardstream_capture_reading"))
	finish()
	require.Equal(t, 1, p.era())
}

func TestAFrozenProcessIsReplacedAndStepsNothingBackWhenItGoesOn(t *testing.T) {
	t.Parallel()
	p := twoBusyShards(t)
	first, second := p.upTwice()
	finish := p.count()
	frozen := time.After(rig.Scale(0, time.Minute))
	p.requireTakeover(first.Freeze)
	<-frozen

	first.Thaw()
	first.AwaitLog("capture stopped")
	p.awaitSpread(first, second)
	p.Wait()
	second.Stop()
	finish()
	require.Equal(t, 1, p.era())
}
