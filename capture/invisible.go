package capture

import (
	"slices"
	"sync"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// invisibleCommits lists, in commit order, the streamed transactions that are not yet known to be visible to queries.
//
// Postgres streams a commit once it is on disk, but queries see it only after a synchronous standby has confirmed it. A
// chunk that is read in between would publish the old row after the new one. So a chunk's snapshot must see all of
// these transactions. The slot is also kept behind them, so that a new session learns of them again.
type invisibleCommits struct {
	mu      sync.Mutex
	commits []commit
}

type commit struct {
	xid uint32
	lsn schema.LSN
}

func (v *invisibleCommits) add(xid uint32, lsn schema.LSN) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.commits = append(v.commits, commit{xid, lsn})
}

// forget drops the transactions that a snapshot sees. Every later snapshot sees them too.
func (v *invisibleCommits) forget(snapshot source.Snapshot) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.commits = slices.DeleteFunc(v.commits, func(c commit) bool { return snapshot.Sees(c.xid) })
}

func (v *invisibleCommits) xids() []uint32 {
	v.mu.Lock()
	defer v.mu.Unlock()
	return lists.Map(v.commits, func(c commit) uint32 { return c.xid })
}

// limit lowers an LSN to that of the first invisible commit. A slot that is at that LSN still sends the commit.
func (v *invisibleCommits) limit(lsn schema.LSN) schema.LSN {
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.commits) > 0 {
		return min(lsn, v.commits[0].lsn)
	}
	return lsn
}
