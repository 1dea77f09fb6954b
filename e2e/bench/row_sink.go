package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
)

const (
	rowRate  = "rows/s"
	storeCPU = "store CPU-s per million"
	rawStore = "raw store"
)

// store is a kind of target, as a sink's row sees it.
type store interface {
	// target is the store's part of a configuration, and role the one that fills it.
	target() (settings object, role string)
	pid() int
	// checkpoints reads a pipeline's stored checkpoints, as JSON by partition, from each of the target's stores.
	// `status --json` has the backlog too, but to poll it would take CPU from the process that is being measured.
	checkpoints(ctx context.Context, p *pipeline) ([]map[int]string, error)
	// requireFilled counts the rows that a pipeline has written.
	requireFilled(ctx context.Context, p *pipeline, rows int) error
	// prepareRaw reads those rows back, and encodes them ready to send.
	prepareRaw(ctx context.Context, p *pipeline, rows int) (rawLoad, error)
}

// rawLoad writes ready-made rows to a new table or index, with no Kafka, decoding or checkpoints.
type rawLoad struct {
	create, write, requireFilled func(ctx context.Context, name string) error
}

// queuedTopic is a pipeline whose changes are all in Kafka, and none in its target.
type queuedTopic struct {
	*pipeline
	// ends are the offsets after the last change.
	ends offsets
}

func (b *bench) drainIntoStore(ctx context.Context, f *fleet, s store, rows int, share float64) (outcome, error) {
	queued, err := b.queueTopics(ctx, f, s, rows, b.runs+1)
	if err != nil {
		return outcome{}, err
	}
	var raw rawLoad
	sinking := contender{ours, func(ctx context.Context, round int) (sample, error) {
		q := queued[round]
		measured, err := q.drain(ctx, s, rows, round)
		if err == nil && raw.write == nil {
			raw, err = s.prepareRaw(ctx, q.pipeline, rows)
		}
		if err == nil {
			// Merges of this run's rows would slow the next.
			_, err = q.command(ctx, "teardown", "--yes", "--targets")
		}
		return measured, err
	}}
	direct := contender{rawStore, func(ctx context.Context, _ int) (sample, error) {
		name := b.newName("raw")
		if err := raw.create(ctx, name); err != nil {
			return nil, err
		}
		m := startMeter(account{storeCPU, []int{s.pid()}})
		if err := raw.write(ctx, name); err != nil {
			return nil, err
		}
		return m.read().throughput(rowRate, rows), raw.requireFilled(ctx, name)
	}}
	// The spare pipeline warms the store, and shows what the raw rows are.
	if err := b.warmUp(ctx, contender{ours, func(ctx context.Context, _ int) (sample, error) {
		return sinking.run(ctx, b.runs)
	}}); err != nil {
		return outcome{}, err
	}
	return b.compare(ctx, count(rows)+" "+f.about, []contender{sinking, direct}, atLeast(share, rowRate, rawStore))
}

func (b *bench) queueTopics(ctx context.Context, f *fleet, s store, rows, topics int) ([]queuedTopic, error) {
	target, _ := s.target()
	pipelines, err := b.newPipelines(ctx, f, target, topics)
	if err != nil {
		return nil, err
	}
	if err := f.load(ctx, rows); err != nil {
		return nil, err
	}
	captures, err := startEach(pipelines, "capture")
	if err != nil {
		return nil, err
	}
	queued := make([]queuedTopic, len(pipelines))
	ctx, cancel := context.WithTimeout(ctx, b.timeout())
	defer cancel()
	return queued, inParallel(pipelines, func(i int, p *pipeline) error {
		queued[i] = queuedTopic{p, offsets{}}
		err := p.topic.awaitChanges(ctx, p.topic.start(), nil, rows, func(_, partition int, offset int64) {
			queued[i].ends[partition] = offset + 1
		})
		if err != nil {
			return captures[i].explain(err)
		}
		return captures[i].stop(ctx)
	})
}

// drain counts from the start of the process until the target's checkpoints cover every change.
func (q queuedTopic) drain(ctx context.Context, s store, rows, round int) (sample, error) {
	_, role := s.target()
	running, err := q.startMeasured(round, role)
	if err != nil {
		return nil, err
	}
	m := startMeter(running.account(), account{storeCPU, []int{s.pid()}}, q.kafkaAccount())
	err = untilNoneLeft(ctx, func() (int64, error) { return q.unapplied(ctx, s) })
	if err != nil {
		return nil, running.explain(err)
	}
	measured, err := withPeak(m.read().throughput(rowRate, rows), running.pid())
	if err == nil {
		err = running.stop(ctx)
	}
	if err != nil {
		return nil, err
	}
	return measured, s.requireFilled(ctx, q.pipeline, cmp.Or(q.fleet.updatedRows, rows))
}

// unapplied counts the queued records that lie beyond the checkpoints, summed over the target's stores.
func (q queuedTopic) unapplied(ctx context.Context, s store) (left int64, err error) {
	stores, err := s.checkpoints(ctx, q.pipeline)
	if err != nil {
		return 0, err
	}
	for _, checkpoints := range stores {
		left += q.ends.sum()
		for partition, text := range checkpoints {
			var checkpoint struct{ Next *int64 }
			if err := json.Unmarshal([]byte(text), &checkpoint); err != nil || checkpoint.Next == nil {
				return 0, fmt.Errorf("the checkpoint of partition %d has no next offset: %s", partition, text)
			}
			left -= min(*checkpoint.Next, q.ends[partition])
		}
	}
	return left, nil
}
