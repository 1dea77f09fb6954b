package replica

import (
	"hash/maphash"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// While a move's replica is first filled, it takes two short cuts.
//
// It inserts a backfill's row without deleting it first, unless the stream may have brought that row already. If the
// guess is wrong, as after a repeated chunk, the row key's index refuses the insert. The batch is then written again
// in the usual way, as are all that follow.
//
// It also commits without waiting for the disk. Its checkpoints are in the same transactions, so a crash only makes it
// read the topic again. Nothing relies on those rows yet, and the first commit afterwards makes them all durable.

// filling has a short hash of each row that the stream has written. Rows may share one, which only costs a delete.
type filling struct {
	seed     maphash.Seed
	streamed map[uint32]struct{}
	identity []byte
}

// streamedBits bounds the memory of a filling.
const streamedBits = 20

// StartFilling is for a replica whose tables have none of its rows. Follow it by EndFilling, before any cutover.
func (r *Replica) StartFilling() {
	r.filling.Store(&filling{seed: maphash.MakeSeed(), streamed: map[uint32]struct{}{}})
}

// EndFilling makes every batch that starts from now on durable.
func (r *Replica) EndFilling() { r.filling.Store(nil) }

func (f *filling) hash(change *sink.Change) uint32 {
	f.identity = change.Table.AppendIdentity(f.identity[:0], change.Row())
	return uint32(maphash.Bytes(f.seed, f.identity) >> (64 - streamedBits))
}

// note remembers the rows that the stream writes.
func (f *filling) note(changes []*sink.Change) {
	for _, change := range changes {
		if change.Op != schema.Read {
			f.streamed[f.hash(change)] = struct{}{}
		}
	}
}

// isNew tells whether a change is the first that the replica gets of its row.
func (f *filling) isNew(change *sink.Change) bool {
	if change.Op != schema.Read || len(f.streamed) == 0 {
		return change.Op == schema.Read
	}
	_, streamed := f.streamed[f.hash(change)]
	return !streamed
}
