package sinktest

import (
	"context"
	"errors"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/sink"
)

var errCrash = errors.New("crash")

// crash leaves as much of a batch behind as a crash can without its checkpoints.
func (p *pipeline) crash(ctx context.Context, batch *sink.Batch) error {
	if !p.subject.Fences {
		if err := p.target.Apply(ctx, &sink.Batch{Work: batch.Work}); err != nil {
			return err
		}
	}
	return errCrash
}

func (p *pipeline) mustApply(batch *sink.Batch) {
	p.t.Helper()
	require.NoError(p.t, p.target.Apply(p.t.Context(), Pack(p.t, p.target, batch)))
}

func (p *pipeline) checkpoints() map[int]sink.Checkpoint {
	p.t.Helper()
	stored, err := p.target.Checkpoints(p.t.Context())
	require.NoError(p.t, err)
	checkpoints := map[int]sink.Checkpoint{}
	for _, checkpoint := range stored {
		require.NotContains(p.t, checkpoints, checkpoint.Partition, "one checkpoint for each partition")
		checkpoints[checkpoint.Partition] = checkpoint
	}
	return checkpoints
}

// requireRefused checks the answer to a revision that is not the highest.
func (p *pipeline) requireRefused(err error) {
	p.t.Helper()
	if p.subject.Fences || err != nil {
		require.ErrorIs(p.t, err, sink.ErrFenced)
	}
}

func survivesReplay(p *pipeline) {
	swept, updated, deleted := order(1, 1), order(1, 2), order(1, 3)
	renamed := updated.withEmail("renamed@example.com")
	p.Write(p.a.Insert(swept), p.a.Truncate(Orders), p.a.Insert(updated), p.a.Insert(deleted),
		p.a.Update(updated, renamed), p.a.Delete(deleted))
	require.ErrorIs(p.t, p.Consume(Tap{Target: p.target, Instead: func(ctx context.Context, batch *sink.Batch) error {
		if len(batch.Work) == 0 {
			return p.target.Apply(ctx, batch)
		}
		return p.crash(ctx, batch)
	}}), errCrash)

	// The second time, the answer is lost and the request sent again.
	var again error
	p.CatchUp(Tap{Target: p.target, Instead: func(ctx context.Context, batch *sink.Batch) error {
		err := p.target.Apply(ctx, batch)
		if err == nil && len(batch.Work) > 0 {
			again = p.target.Apply(ctx, batch)
		}
		return err
	}})
	p.requireRefused(again)
	p.expect(renamed)
}

func resistsStaleWriter(p *pipeline) {
	updated, deleted, back, refilled := order(1, 1), order(1, 2), order(1, 3), order(2, 4)
	p.apply(p.a.Insert(updated), p.a.Insert(back), p.b.Insert(refilled))
	p.Write(p.a.Update(updated, updated.withNote("older")), p.a.Insert(deleted), p.a.Delete(back), p.b.Truncate(Orders))

	stale, held, wake, done := p.open(), make(chan struct{}), make(chan struct{}), make(chan error, 1)
	go func(ends []int64) {
		done <- p.consumeTo(ends, Tap{Target: stale, Instead: func(ctx context.Context, batch *sink.Batch) error {
			if len(batch.Work) > 0 {
				close(held)
				select {
				case <-wake:
				case <-ctx.Done():
				}
			}
			return stale.Apply(ctx, batch)
		}})
	}(p.Ends())
	select {
	case <-held:
	case err := <-done:
		p.t.Fatalf("the first writer ended early: %v", err)
	}

	p.apply(p.a.Update(updated.withNote("older"), updated.withNote("newer")), p.a.Delete(deleted), p.a.Insert(back),
		p.b.Insert(refilled))
	current := p.checkpoints()
	close(wake)
	p.requireRefused(<-done)
	p.expect(updated.withNote("newer"), back, refilled)
	require.Equal(p.t, current, p.checkpoints())
}

func keepsHighestRevision(p *pipeline) {
	write := func(partition int, revision int64) error {
		checkpoint := sink.Checkpoint{Partition: partition, Revision: revision, Ledger: checkpoint.New(revision).JSON()}
		return p.target.Apply(p.t.Context(), &sink.Batch{Checkpoints: []sink.Checkpoint{checkpoint}})
	}
	require.Empty(p.t, p.checkpoints())
	const high = 1 << 40
	require.NoError(p.t, write(0, 5))
	require.NoError(p.t, write(0, high))
	require.NoError(p.t, write(3, 1))
	p.requireRefused(write(0, 6))

	checkpoints := p.checkpoints()
	require.Len(p.t, checkpoints, 2)
	for partition, revision := range map[int]int64{0: high, 3: 1} {
		require.Equal(p.t, revision, checkpoints[partition].Revision)
		require.JSONEq(p.t, string(checkpoint.New(revision).JSON()), string(checkpoints[partition].Ledger))
	}
}
