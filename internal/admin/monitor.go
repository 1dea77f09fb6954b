package admin

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

const (
	// statusReuse keeps the load on the servers the same for any number of pages and scrapers.
	statusReuse = 900 * time.Millisecond
	// watcherPatience is how long the stream is read after the last call of Watch.
	watcherPatience = 10 * time.Second
)

// Monitor gives the status to those who ask again and again. While nobody asks, it does nothing.
type Monitor struct {
	pipeline *Pipeline
	// lifetime ends the reading of the stream.
	lifetime context.Context

	asking singleflight.Group
	latest atomic.Pointer[Status]

	mu sync.Mutex
	// unwatched ends the reading. It is nil while there is none.
	unwatched *time.Timer
	heard     atomic.Pointer[tally]
}

// Monitor works until the context ends.
func (p *Pipeline) Monitor(ctx context.Context) *Monitor { return &Monitor{pipeline: p, lifetime: ctx} }

// Status returns within statusTimeout. The result is shared, so it must not be changed.
func (m *Monitor) Status() *Status {
	status, _, _ := m.asking.Do("", func() (any, error) {
		if latest := m.latest.Load(); latest == nil || time.Since(latest.At) > statusReuse {
			m.latest.Store(m.pipeline.Status(context.WithoutCancel(m.lifetime)))
		}
		return m.latest.Load(), nil
	})
	return status.(*Status)
}

// Watch is Status with Traffic, which is there once calls have kept coming for a second or two.
func (m *Monitor) Watch() *Status {
	m.keepListening()
	status := *m.Status()
	if heard := m.heard.Load(); heard != nil && status.Kafka.State == "up" {
		status.Traffic = heard.traffic(time.Now())
	}
	return &status
}

// Sample is Watch after listening for as long as Traffic covers.
func (m *Monitor) Sample() *Status {
	m.keepListening()
	_ = retry.Sleep(m.lifetime, (trafficWindow+1)*time.Second) // cut short, it has heard less
	return m.Watch()
}

func (m *Monitor) keepListening() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unwatched != nil && m.unwatched.Stop() {
		m.unwatched.Reset(watcherPatience)
		return
	}
	ctx, stop := context.WithCancel(m.lifetime)
	m.unwatched = time.AfterFunc(watcherPatience, stop)
	go retry.Supervise(ctx, func() error { return m.listen(ctx) }, func(err error) {
		m.pipeline.Log.Debug().Err(err).Msg("cannot count the stream's writes") // the status names the cause
	})
}

// listen counts writes from the present on. It joins no group and stores nothing.
func (m *Monitor) listen(ctx context.Context) error {
	p := m.pipeline
	spans, err := p.Kafka.Spans(ctx, p.Kafka.Changes)
	if err != nil {
		return err
	}
	heard := newTally(time.Now())
	m.heard.Store(heard)
	defer m.heard.CompareAndSwap(heard, nil)
	consumer := &sink.Consumer{Config: p.Config, Kafka: p.Kafka, Takes: p.Config.Captures, Log: p.Log}
	return consumer.Listen(ctx, nil, spans, func(batch *sink.Batch) error {
		now := time.Now()
		for _, work := range batch.Work {
			for _, change := range work.Changes {
				switch {
				case change.Op == schema.Read: // a backfill is not the application's doing
				case change.Table.PlacementKey(change.Row()) != nil:
					heard.add(now, change.Source, change.Key)
				default:
					heard.add(now, change.Source, nil)
				}
			}
		}
		return nil
	})
}
