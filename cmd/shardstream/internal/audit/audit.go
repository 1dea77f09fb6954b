// Package audit compares every view with the shards, slowly and for ever, and mends what differs by having the rows
// read again by key. It catches what no precondition foresees, such as a row that was removed from a target by hand.
//
// The comparison is verify's (compare.Walk). This package decides what to compare next (schedule.go), when not to
// (survey.go), and whether to mend or only report (guards.go). Read audit.go and then turn.go first.
package audit

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
)

// auditor is the audit of a process that holds the lease. All that it knows of the views is in the control database, so
// any process can take the next turn.
type auditor struct {
	*pipeline.Pipeline
	pace
	placement *control.Watcher
	lease     *control.Lease
	// resting has the targets that have failed, which are not asked again until a time.
	resting map[string]outage
}

// Run audits, or stands by while another process does, until the context ends.
func Run(ctx context.Context, p *pipeline.Pipeline, placement *control.Watcher) {
	if p.Config.Audit.RowsPerSecond == 0 {
		return
	}
	a := &auditor{
		Pipeline: p, pace: pace{p.Config.Audit.RowsPerSecond}, placement: placement, resting: map[string]outage{},
	}
	var last string
	retry.Supervise(ctx, func() error { return a.lead(ctx) }, func(err error) {
		if err.Error() != last && !errors.Is(err, pg.ErrNotSetUp) {
			last = err.Error()
			p.Log.Warn().Err(err).Msg("the audit is interrupted; retrying")
		}
	})
}

// lead takes one turn after another, for as long as the lease lasts.
func (a *auditor) lead(ctx context.Context) (err error) {
	if a.lease, err = a.Control.AcquireLease(ctx, control.Auditing); err != nil {
		return err
	}
	defer a.lease.Release()
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		for retry.Sleep(ctx, control.LeaseTimeout/3) == nil {
			if err := a.lease.Exec("SELECT"); err != nil {
				return err
			}
		}
		return nil
	})
	g.Go(func() error {
		for {
			next, err := a.turn(ctx)
			if err == nil {
				err = retry.Sleep(ctx, time.Until(next))
			}
			if err != nil {
				return err
			}
		}
	})
	return g.Wait()
}
