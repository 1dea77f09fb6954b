package status

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

const (
	// maxAge is how long a status is reused, so that more pages and scrapers put no more load on the servers.
	maxAge = 900 * time.Millisecond
	// listenTimeout is how long the stream is read after the last call of Watch.
	listenTimeout = 10 * time.Second
)

// Monitor gives the status to callers that ask repeatedly. While nobody asks, it does nothing.
type Monitor struct {
	pipeline *pipeline.Pipeline
	// lifetime ends the reading of the stream.
	lifetime context.Context

	asking singleflight.Group
	latest atomic.Pointer[Status]

	mu sync.Mutex
	// unwatched ends the reading of the stream when it fires. It is nil before the first reading.
	unwatched *time.Timer
	counts    atomic.Pointer[writeCounter]
}

// NewMonitor makes a Monitor that works until the context ends.
func NewMonitor(ctx context.Context, p *pipeline.Pipeline) *Monitor {
	return &Monitor{pipeline: p, lifetime: ctx}
}

// status gives a recent status, within the timeout. Callers share the result, so they must not change it.
func (m *Monitor) status() *Status {
	status, _, _ := m.asking.Do("", func() (any, error) {
		if latest := m.latest.Load(); latest == nil || time.Since(latest.At) > maxAge {
			m.latest.Store(Read(context.WithoutCancel(m.lifetime), m.pipeline))
		}
		return m.latest.Load(), nil
	})
	return status.(*Status)
}

// Watch gives a recent status. It has Traffic once calls have kept coming for a second or two.
func (m *Monitor) Watch() *Status {
	m.keepListening()
	status := *m.status()
	if counts := m.counts.Load(); counts != nil && status.Kafka.State == "up" {
		status.Traffic = counts.traffic(time.Now())
	}
	return &status
}

// Sample is Watch for a single call: it first reads the stream for as many seconds as Traffic covers.
func (m *Monitor) Sample() *Status {
	m.keepListening()
	_ = retry.Sleep(m.lifetime, (trafficWindow+1)*time.Second) // if cut short, the traffic covers fewer seconds
	return m.Watch()
}

// PageData is Watch with what the status page needs to know of the configuration, and the problems as one list.
func (m *Monitor) PageData() any {
	status, cfg := m.Watch(), m.pipeline.Config
	columns, orders := map[string][]string{}, map[string]string{}
	for name, index := range cfg.GSI.Indexes {
		part := index.Parts()[0]
		columns[name] = lists.Map(part.Columns, config.KeyColumn.String)
		if len(part.OrderBy) > 0 {
			orders[name] = part.OrderBy[0]
		}
	}
	return struct {
		*Status
		Problems     []string            `json:"problems"`
		MaxStaleness float64             `json:"max_staleness_seconds"`
		Indexes      map[string][]string `json:"indexes"`
		// Orders has, for each ordered index, the column that takes ranges.
		Orders map[string]string `json:"index_orders"`
	}{status, status.Problems(), cfg.API.MaxStaleness.Seconds(), columns, orders}
}

// keepListening starts to read the stream, or puts off the end of the reading that is under way.
func (m *Monitor) keepListening() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unwatched != nil && m.unwatched.Stop() {
		m.unwatched.Reset(listenTimeout)
		return
	}
	ctx, stop := context.WithCancel(m.lifetime)
	m.unwatched = time.AfterFunc(listenTimeout, stop)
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
	counts := newWriteCounter(time.Now())
	m.counts.Store(counts)
	defer m.counts.CompareAndSwap(counts, nil)
	consumer := &sink.Consumer{Config: p.Config, Kafka: p.Kafka, Takes: p.Config.Captures, Log: p.Log}
	return consumer.Listen(ctx, nil, spans, func(batch *sink.Batch) error {
		now := time.Now()
		for _, work := range batch.Work {
			for _, change := range work.Changes {
				switch {
				case change.Op == schema.Read: // a backfill is not the application's doing
				case change.Table.PlacementKey(change.Row()) != nil:
					counts.add(now, change.Source, change.Key)
				default:
					counts.add(now, change.Source, nil)
				}
			}
		}
		return nil
	})
}
