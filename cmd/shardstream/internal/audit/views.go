package audit

import (
	"context"
	"time"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/verify/compare"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// requestTimeout bounds one request of a comparison to a target.
const requestTimeout = time.Minute

// view is a serving view during one turn.
type view struct {
	record
	// stored is the record as the control database has it, or empty.
	stored     string
	target     managed.Target
	definition sink.View
	maskKey    string
	// obstacle is why it cannot have a turn now.
	obstacle string
	compared *compare.View
	// spent is how long the comparison has waited for the target's answers.
	spent time.Duration
}

// views joins the records with the views that the targets have, and forgets the records of those that are gone. The
// views of a target that does not answer are taken to be as recorded.
func (s *survey) views(records map[key]record) (views []*view, err error) {
	for _, target := range s.Targets {
		for _, definition := range s.targets[target.Name()].views {
			if !definition.Serving || !s.Config.Captures(definition.Table) {
				continue
			}
			k := key{target.Name(), definition.ID()}
			v := &view{target: target, definition: definition, maskKey: s.Config.MaskKey, record: record{
				Target: k.target, ViewID: k.view, Progress: progress{Turned: time.Now()},
				Report: Report{Target: k.target, View: definition.Name, Table: definition.Table},
			}}
			if r, known := records[k]; known {
				v.record, v.stored = r, r.encode()
			}
			delete(records, k)
			views = append(views, v)
		}
	}
	for k, r := range records {
		if s.targets[k.target].err != nil {
			views = append(views, &view{record: r, stored: r.encode()})
		} else if err := s.forget(k); err != nil {
			return nil, err
		}
	}
	for _, v := range views {
		v.skipFor(s.obstacleOf(v))
	}
	return views, nil
}

// skipFor records an obstacle, or that there is none. An obstacle ends a run of failures, since it explains them.
func (v *view) skipFor(obstacle string) {
	v.obstacle = obstacle
	if obstacle != "" || v.Report.FailingSince == nil {
		v.Report.Skipped, v.Report.FailingSince = obstacle, nil
	}
}

// tableOf prepares a group of views for the comparison.
func (a *auditor) tableOf(group []*view) *compare.Table {
	t := &compare.Table{Name: group[0].Report.Table}
	t.Shards = lists.Filter(a.ShardList(), func(shard *source.Shard) bool { return shard.Captures(a.Config, t.Name) })
	for _, v := range group {
		v.compared = &compare.View{Target: v.Target, Name: v.Report.View, Cursor: v.cursor(), Open: v.open}
		t.Views = append(t.Views, v.compared)
	}
	return t
}

func (v *view) open(ctx context.Context, shapes []*schema.Table) (managed.Auditor, error) {
	ctx, done := v.request(ctx)
	defer done()
	opened, err := managed.Audit(ctx, v.target, v.definition, shapes, v.maskKey)
	return timedAuditor{opened, v}, err
}

// request limits one request to the view's target, and counts its time. A view has one at a time.
func (v *view) request(ctx context.Context) (_ context.Context, done func()) {
	started := time.Now()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	return ctx, func() {
		cancel()
		v.spent += time.Since(started)
	}
}

// timedAuditor passes the calls that a walk makes through view.request.
type timedAuditor struct {
	managed.Auditor
	view *view
}

func (a timedAuditor) AppendExpected(items []managed.Item, table *schema.Table, row schema.Row) []managed.Item {
	return managed.AppendExpected(items, a.Auditor, table, row)
}

func (a timedAuditor) Fetch(ctx context.Context, items []managed.Item) ([]managed.Item, error) {
	ctx, done := a.view.request(ctx)
	defer done()
	return a.Auditor.Fetch(ctx, items)
}

func (a timedAuditor) Page(
	ctx context.Context, after string, limit int, visit func(managed.Item, string),
) (string, error) {
	ctx, done := a.view.request(ctx)
	defer done()
	return managed.Page(ctx, a.Auditor, after, limit, visit)
}
