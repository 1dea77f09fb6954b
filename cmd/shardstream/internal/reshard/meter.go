package reshard

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardstream/shardstream/internal/source"
)

// meterInterval is how often the progress is stored.
const meterInterval = 500 * time.Millisecond

// meter measures a copy for as long as its replicas run. The coordinator stores the result in moveState.Progress.
type meter struct {
	// earlier counts the rows that were copied under an earlier coordinator.
	earlier  int64
	compared atomic.Int64

	mu sync.Mutex
	// pages is by shard and table, for those that are copied from. unread is how many of them are left, by shard.
	pages    map[[2]string]float64
	unread   map[string]float64
	complete bool
	pace     pace
	stored   time.Time
}

func newMeter(progress Progress) *meter {
	return &meter{earlier: progress.Copied, pages: map[[2]string]float64{}, unread: map[string]float64{}}
}

// measureScans notes how far a shard's open copies have got. A table that has none left is done.
func (c *coordinator) measureScans(ctx context.Context, shard *source.Shard, open []source.Backfill) error {
	m := c.replicas.meter
	m.unread[shard.Name] = 0
	for _, b := range open {
		table, shape := [2]string{shard.Name, b.Table}, c.tables[shard.Name].shape(b.Table)
		if !isCopy(b) || shape == nil {
			continue
		}
		if _, known := m.pages[table]; !known {
			pages, err := shard.Pages(ctx, shape)
			if err != nil {
				return err
			}
			m.pages[table] = pages
		}
		m.unread[shard.Name] += max(0, m.pages[table]-b.Cursor.PagesRead())
	}
	return nil
}

// showProgress tells the operator how far the copy is. The readers of a comparison call it at once.
func (c *coordinator) showProgress() {
	m := c.replicas.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.stored) < meterInterval || !slices.Contains([]Phase{Copying, Verifying}, c.State.Phase) {
		return
	}
	if c.Paused {
		m.pace = nil
	}
	w := work{
		planned: float64(c.State.PlannedRows), copied: float64(c.replicas.copied()),
		compared: float64(m.compared.Load()), complete: m.complete,
	}
	for _, pages := range m.pages {
		w.pages += pages
	}
	w.scanned = w.pages
	for _, unread := range m.unread {
		w.scanned -= unread
	}
	m.stored = time.Now()
	c.State.Progress = m.pace.advance(c.State.Progress, w, c.Config.Backfill.RowsPerSecond, m.stored)
	_ = c.save() // a lost lease ends the step anyway
}

// copied counts the rows that the replicas have taken from the copy's backfills.
func (rs *replicas) copied() int64 {
	rows := rs.meter.earlier
	for _, r := range rs.byShard {
		rows += r.Backfilled()
	}
	return rows
}
