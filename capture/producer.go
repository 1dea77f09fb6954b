package capture

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/schema"
)

// kafkaRetryLimit is how long a session retries a write to Kafka. It then ends, so that another process can try.
const kafkaRetryLimit = 45 * time.Second

// producer stores records in Kafka in rounds, each with one batch per partition. One round fills while the previous one
// is being sent.
//
// A round is retried until all of it is stored, and only then is the next one sent. So each partition gets the stream's
// records in order and with none missing, though perhaps repeated. That is what allows a consumer to drop every record
// at or below the highest position that it has seen.
type producer struct {
	reader     *Reader
	historian  *historian
	partitions int
	maxBytes   int
	pulse      *telemetry.Pulse
	due        chan struct{}
	failed     chan error
	// storedRounds counts the stored rounds that had records.
	storedRounds atomic.Uint64

	mu      sync.Mutex
	changed *sync.Cond
	filling []*broker.Batch
	size    int
	// urgent is set once the filling round has more than the records of routine heartbeats, or is waited for.
	urgent bool
	// commits counts the calls of reach. appendedAt has that count for each partition's last record.
	commits    uint64
	appendedAt []uint64
	// All records from the WAL before reached have been appended, and all before stored are in Kafka.
	reached, stored schema.LSN
	// round counts the rounds taken for sending, and done those stored.
	round, done uint64
	// Once closed is set, append fails. Once broken is set, nothing more will be stored. A producer that is only closed
	// still stores the records that it has.
	closed, broken error
}

func newProducer(r *Reader, h *historian, partitions int, pulse *telemetry.Pulse) *producer {
	p := &producer{
		reader: r, historian: h, partitions: partitions, maxBytes: r.shardBudget(8<<20, 256<<10, 4<<20), pulse: pulse,
		due: make(chan struct{}, 1), failed: make(chan error, 1), filling: make([]*broker.Batch, partitions),
		appendedAt: make([]uint64, partitions),
	}
	p.changed = sync.NewCond(&p.mu)
	return p
}

// append copies a record into the filling round, and waits while that is full.
func (p *producer) append(partition int, key, value []byte, headers *broker.Headers) error {
	return p.appendAs(false, partition, key, value, headers)
}

// appendAs is append. A routine record is one of a heartbeat that nobody waits for.
func (p *producer) appendAs(routine bool, partition int, key, value []byte, headers *broker.Headers) error {
	const framing = 32
	size := len(key) + len(value) + headers.Size() + framing
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.closed == nil && (p.size >= p.maxBytes ||
		p.filling[partition] != nil && p.filling[partition].Size()+size > broker.MaxBatchBytes) {
		p.urgent = true
		p.flush()
		p.changed.Wait()
	}
	if p.closed != nil {
		return p.closed
	}
	if p.filling[partition] == nil {
		p.filling[partition] = broker.NewBatch()
	}
	p.filling[partition].Append(key, value, headers)
	p.appendedAt[partition] = p.commits
	p.size, p.urgent = p.size+size, p.urgent || !routine
	return nil
}

// reach says that all records from the WAL before lsn have been appended. It is called only between
// transactions.
func (p *producer) reach(lsn schema.LSN) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed == nil {
		p.reached = max(p.reached, lsn)
		p.commits++
	}
}

// flush sends the filling round as soon as the one in flight is stored.
func (p *producer) flush() { retry.Wake(p.due) }

func (p *producer) storedLSN() schema.LSN {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stored
}

// awaitStored returns once Kafka has all that was appended before the call.
func (p *producer) awaitStored(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { p.update(func() {}) })()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.urgent = true
	p.flush()
	for round := p.round + 1; p.done < round; p.changed.Wait() {
		if err := errors.Join(p.broken, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

func (p *producer) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Broadcast()
}

// watch waits until the producer fails or the context ends. It then closes the producer, which releases a blocked
// append.
func (p *producer) watch(ctx context.Context) (err error) {
	select {
	case err = <-p.failed:
	case <-ctx.Done():
		err = ctx.Err()
	}
	p.update(func() { p.closed = err })
	return err
}

// run sends a round after each flush, until the context ends or a round cannot be stored.
func (p *producer) run(ctx context.Context) {
	counter, pending := bytesStored.WithLabelValues(p.reader.Shard.Name), map[int]*broker.Batch{}
	for {
		if !p.awaitRound(ctx) {
			return
		}
		var reached schema.LSN
		var size int
		var urgent bool
		p.update(func() {
			for partition, batch := range p.filling {
				if batch == nil {
					continue
				}
				if p.appendedAt[partition] == p.commits {
					batch.AddToLast(schema.HeaderUnfinished, []byte("true"))
				}
				pending[partition], p.filling[partition] = batch, nil
			}
			reached, size, p.size = p.reached, p.size, 0
			urgent, p.urgent = p.urgent, false
			p.round++
		})
		if len(pending) > 0 {
			if err := p.store(ctx, pending, urgent); err != nil {
				p.update(func() { p.broken = err })
				p.failed <- err
				return
			}
			counter.Add(float64(size))
			p.pulse.Beat()
			p.storedRounds.Add(1)
		}
		p.update(func() { p.stored, p.done = reached, p.round })
	}
}

// awaitRound waits for a flush. A round that has only heartbeats then waits for those of the process's other shards,
// unless it becomes urgent meanwhile. It gives false when the context ends.
func (p *producer) awaitRound(ctx context.Context) bool {
	var departure <-chan time.Time
	for {
		select {
		case <-p.due:
		case <-departure:
			return true
		case <-ctx.Done():
			return false
		}
		p.mu.Lock()
		routine := p.size > 0 && !p.urgent
		p.mu.Unlock()
		if !routine {
			return true
		}
		if departure == nil {
			departure = nextDeparture()
		}
	}
}

// store lets only a round of heartbeats share its batches. Consumers tell from the end of a batch whether a transaction
// is complete, so one that has changes must end with its own source's last record.
func (p *producer) store(ctx context.Context, pending map[int]*broker.Batch, urgent bool) error {
	produce := p.reader.Kafka.ProduceCombined
	if urgent {
		produce = p.reader.Kafka.Produce
	}
	attempt := func() error {
		if err := p.historian.renew(ctx); err != nil {
			return err
		}
		return produce(ctx, p.reader.Kafka.Changes, pending)
	}
	if attempt() == nil {
		return nil
	}
	return retryKafka(ctx, func() error {
		err := attempt()
		if err != nil && ctx.Err() == nil {
			p.reader.Log.Warn().Err(err).Msg("retrying")
		}
		return err
	})
}

// retryKafka retries a write to Kafka, unless the topic is missing. That must end the session: the schemas topic may
// have been deleted too, and only a new session publishes its schemas again.
func retryKafka(ctx context.Context, write func() error) error {
	return retry.For(ctx, kafkaRetryLimit, func() error {
		err := write()
		if errors.Is(err, broker.ErrNoTopic) {
			return retry.Stop(err)
		}
		return err
	})
}
