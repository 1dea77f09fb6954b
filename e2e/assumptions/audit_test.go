package assumptions_test

import (
	"fmt"
	"time"

	"github.com/shardstream/shardstream/e2e/rig"
)

// unseen runs statements on a shard that capture ignores, so that every target misses them.
func unseen(r *rig.Rig, shard, sql string) {
	r.T.Helper()
	r.Shards[shard].Exec(fmt.Sprintf(`SELECT shardstream_%s.skip(); %s`, r.Name, sql))
}

func awaitEqual(r *rig.Rig) rig.Audit {
	r.T.Helper()
	since := time.Now()
	return r.AwaitAudit("it is proved equal", func(v rig.AuditedView) bool { return v.EqualSince(since) })
}
