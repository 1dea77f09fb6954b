package capture

import (
	"slices"
	"sync"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// unseen is the streamed transactions that no snapshot has yet been seen to include, in commit order.
//
// A commit is streamed once it is on disk, but queries see it only after a synchronous standby has answered.
// A chunk read in between would publish the old row after the new one. So a chunk's snapshot must see
// all of these, and the slot stays behind them, so that a restart learns of them again.
type unseen struct {
	mu      sync.Mutex
	commits []commit
}

type commit struct {
	xid uint32
	lsn schema.LSN
}

func (u *unseen) add(xid uint32, lsn schema.LSN) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.commits = append(u.commits, commit{xid, lsn})
}

func (u *unseen) forget(snapshot source.Snapshot) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.commits = slices.DeleteFunc(u.commits, func(c commit) bool { return snapshot.Sees(c.xid) })
}

func (u *unseen) xids() []uint32 {
	u.mu.Lock()
	defer u.mu.Unlock()
	xids := make([]uint32, len(u.commits))
	for i, c := range u.commits {
		xids[i] = c.xid
	}
	return xids
}

// limit lowers an LSN to the first unseen commit, which a slot at that LSN still sends.
func (u *unseen) limit(lsn schema.LSN) schema.LSN {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.commits) > 0 {
		return min(lsn, u.commits[0].lsn)
	}
	return lsn
}
