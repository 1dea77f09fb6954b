package store

import (
	"context"
	"maps"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/pgcheckpoint"
)

// revisions are the last that this process has read or written, by partition. A store whose revisions go back has lost
// commits, as to a restore from a disk copy, which leaves every marker as it was. The consumer writes the entries
// again from Kafka, but the claims of that time are gone.
type revisions struct {
	mu   sync.Mutex
	seen map[int]int64
}

func (r *revisions) note(checkpoints []sink.Checkpoint) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.seen == nil {
		r.seen = map[int]int64{}
	}
	for _, c := range checkpoints {
		r.seen[c.Partition] = max(r.seen[c.Partition], c.Revision)
	}
}

func (r *revisions) snapshot() map[int]int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.seen)
}

func (r *revisions) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.seen)
}

// Checkpoints implements sink.Target. If they have gone back, it puts the claims in doubt before it returns.
func (s *Store) Checkpoints(ctx context.Context) ([]sink.Checkpoint, error) {
	unreached := s.revisions.snapshot()
	checkpoints, err := pgcheckpoint.Read(ctx, s.db, s.schema)
	if err != nil {
		return nil, pg.NotSetUp(err)
	}
	for _, c := range checkpoints {
		if c.Revision >= unreached[c.Partition] {
			delete(unreached, c.Partition)
		}
	}
	if len(unreached) > 0 {
		if err := s.doubtAllClaims(ctx); err != nil {
			return nil, err
		}
		s.revisions.forget()
	}
	s.revisions.note(checkpoints)
	return checkpoints, nil
}

func (s *Store) doubtAllClaims(ctx context.Context) error {
	generations, err := s.Generations(ctx)
	for _, g := range generations {
		if g.HasClaims() && err == nil {
			err = pg.IgnoreMissing(pg.Exec(ctx, s.db, g.doubtClaimsSQL()))
		}
	}
	return err
}

// queueReplayCheck comes before the writes of a batch that has a partition's first checkpoint. An index that has
// entries of that partition already has lost the checkpoints, and the log is about to be replayed over it. That would
// remove live entries for a while, and confirm claims by writes of long ago, so both lose their markers.
func (s *Store) queueReplayCheck(ctx context.Context, statements *pgx.Batch, checkpoints []sink.Checkpoint) error {
	var first []int
	for _, c := range checkpoints {
		if c.Follows && c.Revision == 1 {
			first = append(first, c.Partition)
		}
	}
	if len(first) == 0 {
		return nil
	}
	generations, err := s.Generations(ctx)
	for _, g := range lists.Filter(generations, func(g Generation) bool { return g.Marked }) {
		exists, err := pg.Keyed(ctx, s.db, lists.FlatMap(g.parts, (*part).allTables))
		if err != nil {
			return err
		}
		for _, p := range lists.Filter(g.parts, func(p *part) bool { return exists[p.entries] }) {
			replayed := ` AND EXISTS (SELECT FROM ` + p.entries + ` WHERE part = ANY ($1::int[]) AND key <> ` +
				markerKeySQL + `)`
			if exists[g.claims] {
				statements.Queue(g.doubtClaimsSQL()+replayed, first)
			}
			statements.Queue(`DELETE FROM `+p.entries+` WHERE key = `+markerKeySQL+replayed, first)
		}
	}
	return err
}
