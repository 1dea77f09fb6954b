package sink

import (
	"context"
	"time"

	"github.com/shardstream/shardstream/schema"
)

// Managed is a target that setup, rebuild, wait and teardown can look after.
// The methods that return steps change nothing, so that a dry run can print them.
type Managed interface {
	Target
	// Prepare checks the server and the privileges, and gives the steps that the target's own bookkeeping still needs.
	// An error names its fix. While there are such steps, Views and Checkpoints may fail.
	Prepare(ctx context.Context) ([]Step, error)
	// Keeps tells whether the configuration asks for a view of a captured table.
	Keeps(table string) bool
	// Plan gives the views that the configuration asks for of the tables in shapes, with Name, Table, Columns and Spec set.
	// It refuses, naming the fix, what could not work with the tables' shapes on the shards.
	// Spec depends on the configuration alone.
	Plan(ctx context.Context, shapes map[string][]*schema.Table) ([]View, error)
	// Create makes an empty view and then records it. It replaces what an interrupted attempt left.
	Create(view View, shapes []*schema.Table) ([]Step, error)
	// Update records a view's flags and Keying. If it is Serving and not Frozen, users' queries move to it atomically.
	Update(view View) []Step
	// Drop forgets a view and removes its data, and if it is Serving, the name that users query.
	Drop(view View) []Step
	// Destroy removes the bookkeeping, once every view is dropped.
	Destroy() []Step
	// Settle makes all that the checkpoints cover visible to queries.
	Settle(ctx context.Context) error
	// DeadLetters lists, up to a limit, the rows that the target has rejected and not since stored or seen deleted.
	DeadLetters(ctx context.Context, limit int) (letters []DeadLetter, total int, err error)
	// Audit opens a view for comparison with shards that have these shapes.
	Audit(ctx context.Context, view View, shapes []*schema.Table) (Auditor, error)
	Close()
}

// Step is one change to a server.
type Step struct {
	// Text is the statement or request, as an operator could run it.
	Text string
	Run  func(context.Context) error
}

// DeadLetter is a row that a target rejected for good. It holds no value beyond the row's key.
type DeadLetter struct {
	Table  string `json:"table"`
	Source string `json:"shard"`
	// ShardKey is Change.Key, and Identity the row's within its table.
	ShardKey string    `json:"shard_key"`
	Identity string    `json:"key"`
	Reason   string    `json:"reason"`
	At       time.Time `json:"at"`
}

// Run runs steps in order, up to the first that fails.
func Run(ctx context.Context, steps []Step) error {
	for _, step := range steps {
		if err := step.Run(ctx); err != nil {
			return err
		}
	}
	return nil
}
