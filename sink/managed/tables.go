package managed

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// This file serves targets that keep one view of each table, under the table's name.

// WantedByTable implements Target.Wanted. lookup finds a table's entry in the configuration by name or by pattern,
// and named has the entries as the file spells them.
func WantedByTable[T any](table string, lookup func(string) (T, bool), named map[string]T) ([]string, bool) {
	if _, kept := lookup(table); !kept {
		return nil, false
	}
	_, exact := named[table]
	return []string{table}, exact
}

// StoredNames lists the present and former names of the columns that a view with this column list stores
// of any of the shapes. A name may be listed more than once.
func StoredNames(columns []string, shapes []*schema.Table) (names []string) {
	for _, shape := range shapes {
		projection, _ := shape.Project(columns, nil)
		for _, i := range projection.Columns {
			names = append(names, shape.Columns[i].Names()...)
		}
	}
	return names
}

// concurrentViews lets the store work on some views while the target waits for its answer about another.
const concurrentViews = 4

// EachView calls do for each view's work, several at a time. An error starts with the label and the view's table.
func EachView(ctx context.Context, label string, works []*sink.Work, do func(context.Context, *sink.Work) error) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(concurrentViews)
	for _, work := range works {
		g.Go(func() error { return blame.On(label+" "+work.View.Table, do(ctx, work)) })
	}
	return g.Wait()
}
