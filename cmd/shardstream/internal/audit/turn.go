package audit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/verify/compare"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/parallel"
)

const (
	// turnTimeout gets a turn past a shard that has stopped answering.
	turnTimeout    = 5 * time.Minute
	catchUpTimeout = 30 * time.Second
)

// turn compares the next slice of the tables that are due, acts on what differs, and stores how far it has got. It
// gives the time for the next turn. Its errors are the control database's: all others are recorded with their views.
func (a *auditor) turn(ctx context.Context) (next time.Time, err error) {
	records, err := a.load(ctx)
	if err != nil {
		return next, err
	}
	views, err := a.survey(ctx).views(records)
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return next, err
	}
	groups, next := a.choose(views, time.Now())
	if len(groups) > 0 {
		a.compare(ctx, groups)
	}
	if ctx.Err() != nil {
		return next, ctx.Err()
	}
	return next, a.save(views)
}

func (a *auditor) compare(ctx context.Context, groups [][]*view) {
	ctx, cancel := context.WithTimeout(ctx, turnTimeout)
	defer cancel()
	started := time.Now()
	c := &compare.Comparison{
		Config: a.Config, Kafka: a.Kafka, Tables: lists.Map(groups, a.tableOf),
		RowsPerSecond: a.rowsPerSecond, CatchUp: a.catchUp,
		Placement: func(context.Context) (*control.Placement, error) { return a.placement.Placement(), nil },
	}
	walkErr := compare.Walk(ctx, c, sliceTime)
	// A difference counts only if nothing has come up meanwhile that would have kept the view from being compared.
	if all := slices.Concat(groups...); slices.ContainsFunc(all, (*view).differs) {
		again := a.survey(ctx)
		for _, v := range lists.Filter(all, (*view).differs) {
			v.skipFor(again.obstacleOf(v))
		}
	}
	for i, group := range groups {
		t, spent := c.Tables[i], slices.Max(lists.Map(group, func(v *view) time.Duration { return v.spent }))
		for _, v := range group {
			v.Progress.Turned, v.Progress.Spent = started, spent
			err := cmp.Or(walkErr, t.Err, v.compared.Err)
			if err == nil && v.obstacle == "" {
				err = a.conclude(ctx, c, t, v, started)
			}
			if !errors.Is(ctx.Err(), context.Canceled) {
				a.noteFailure(v, err)
			}
		}
	}
}

func (v *view) differs() bool { return len(v.compared.Differences) > 0 }

// noteFailure records how a view's turn has ended.
func (a *auditor) noteFailure(v *view, err error) {
	if err == nil {
		v.Report.Skipped, v.Report.FailingSince = v.obstacle, nil
		return
	}
	now := time.Now().UTC()
	if v.Report.FailingSince == nil {
		v.Report.FailingSince = &now
		a.Log.Info().Err(err).Str("target", v.Target).Str("view", v.Report.View).
			Msg("the audit could not compare a view; it will try again")
	}
	v.Report.Skipped, v.Progress.Turned, v.Progress.Spent = err.Error(), now, v.spent
}

// catchUp waits for each target by itself, so that one which does not catch up fails only its own views.
func (a *auditor) catchUp(ctx context.Context, tables []*compare.Table) error {
	awaited := map[string][]string{}
	for _, t := range tables {
		for _, v := range lists.Filter(t.Views, (*compare.View).Suspected) {
			awaited[v.Target] = lists.AppendNew(awaited[v.Target], t.Name)
		}
	}
	limited, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	return parallel.Each(lists.Keys(awaited), len(awaited)+1, func(target string) error {
		suspected := pipeline.Awaited{Target: target, Tables: awaited[target]}
		paused, err := a.WaitFor(limited, suspected, pipeline.Unreported)
		for _, t := range tables {
			for _, v := range t.Views {
				switch {
				case v.Target != target || !v.Suspected():
				case err != nil:
					v.Err = err
				case paused[t.Name] != "":
					v.Err = errors.New(paused[t.Name])
				}
			}
		}
		return ctx.Err()
	})
}

// conclude mends what the guards allow, and then advances the view's pass. After an error the slice is compared again.
func (a *auditor) conclude(
	ctx context.Context, c *compare.Comparison, t *compare.Table, v *view, started time.Time,
) error {
	next := *cmp.Or(v.Progress.Pass, &pass{Started: started.UTC()})
	next.Cursor, next.Rows = v.compared.Cursor, next.Rows+v.compared.Expected
	differences, err := withoutDeadLetters(ctx, v)
	if err != nil {
		return err
	}
	absent, err := c.OfAbsentTenants(ctx, t, differences)
	if err != nil {
		return err
	}
	mendable, fresh := next.admit(v.Progress.Last, differences, lists.Set(absent))
	now, report := time.Now().UTC(), &v.Report
	if len(mendable) > 0 {
		if err := c.Reread(ctx, t, v.compared, mendable); err != nil {
			return err
		}
		report.Mended, report.MendedAt = report.Mended+int64(fresh), &now
		a.Log.Warn().Str("target", v.Target).Str("view", report.View).Int("rows", len(mendable)).
			Msg("the audit is mending rows")
	}
	problem := next.problem(v.Progress.Last, report)
	if !next.Cursor.Done {
		v.Progress.Pass, report.Percent, report.Problem = &next, next.percent(), cmp.Or(problem, report.Problem)
		return nil
	}
	v.Progress.Pass, v.Progress.Last, v.Progress.Turned = nil, next.tally, now
	report.Passes, report.Percent, report.Problem = report.Passes+1, 0, problem
	if next.Differing == 0 {
		report.EqualAt = &next.Started
	}
	return nil
}
