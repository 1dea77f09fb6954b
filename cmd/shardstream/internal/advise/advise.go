// Package advise proposes the moves that even out the shards' sizes and writes. It changes nothing.
//
// measure.go weighs the tenants, and propose.go decides for each group of shards between moving single keys and
// changing its rule, which is in rules.go. Both rest on the one heuristic in balance.go. Start with Advise.
package advise

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/reshard"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema/placement"
)

// The measures that shards can be balanced by.
const (
	BySize   = "size"
	ByWrites = "writes"
	ByBoth   = "both"
)

// Options are the command's flags.
type Options struct {
	By string
	// Window is how far back writes are counted.
	Window time.Duration
	// SampleMB is about how much of each shard is read.
	SampleMB int
	// MaxKeys is how many single keys may move in a group. Beyond that, the group's rule is changed.
	MaxKeys int
	// Without lists shards that neither give nor take keys.
	Without []string
	// Join gives a group to shards that are in none.
	Join map[string]string
}

// Advice is what to move, and what that would do.
type Advice struct {
	// Imbalance is that of the least even group.
	Imbalance Imbalance `json:"imbalance"`
	// Groups has one entry with no name if the placement has no groups.
	Groups []Group `json:"groups"`
	Shards []Shard `json:"shards"`
	// WindowSeconds is the time in which the writes were counted.
	WindowSeconds float64 `json:"window_seconds"`
	// Moves are the keys that get an entry in the directory. MovedBytes includes those that a new rule moves too.
	Moves      []Move `json:"moves"`
	MovedBytes int64  `json:"moved_bytes"`
	// Placement is the recorded one with the advice in it, or nil if there is none. NeedsFile is set if it takes more
	// than Moves to get there.
	Placement *placement.Spec `json:"placement"`
	NeedsFile bool            `json:"-"`
	Notes     []string        `json:"notes"`
}

// Change is a figure now, and as it would be after the moves.
type Change[T any] struct {
	Before T `json:"before"`
	After  T `json:"after"`
}

// Imbalance is the fullest shard over the mean. It is 1 if they are even.
type Imbalance struct {
	Size   Change[float64] `json:"size"`
	Writes Change[float64] `json:"writes"`
}

// Group is the outcome for a set of shards that keys stay within.
type Group struct {
	Name      string    `json:"name"`
	Imbalance Imbalance `json:"imbalance"`
	// RuleChanges is set if its ring, modulo or ranges are to change.
	RuleChanges bool `json:"rule_changes"`
}

// Shard is the outcome for one shard.
type Shard struct {
	Name   string        `json:"name"`
	Group  string        `json:"group"`
	Bytes  Change[int64] `json:"bytes"`
	Writes Change[int64] `json:"writes"`
}

// Move takes one tenant to another shard of its group.
type Move struct {
	Key    string `json:"key"`
	From   string `json:"from"`
	To     string `json:"to"`
	Bytes  int64  `json:"bytes"`
	Writes int64  `json:"writes"`
}

func (a *Advice) note(format string, args ...any) {
	a.Notes = append(a.Notes, fmt.Sprintf(format, args...))
}

// Advise weighs the tenants, and proposes moves within each group.
func Advise(ctx context.Context, p *pipeline.Pipeline, o Options) (*Advice, error) {
	if err := o.check(p); err != nil {
		return nil, err
	}
	watcher := p.Placement(ctx)
	switch current := watcher.Placement(); {
	case watcher.Doubt() != nil:
		return nil, watcher.Doubt()
	case current.Spec == nil:
		return nil, reshard.ErrUnplaced
	case current.Move != nil:
		return nil, errors.New("a move is open, so two shards have its rows: finish or cancel it first")
	}
	a, err := newAdviser(watcher.Placement().Routing, p.Config.ShardNames(), o)
	if err != nil {
		return nil, err
	}
	if err := a.measure(ctx, p); err != nil {
		return nil, err
	}
	return a.propose()
}

func (o Options) check(p *pipeline.Pipeline) error {
	switch {
	case o.By != BySize && o.By != ByWrites && o.By != ByBoth:
		return blame.Usage("--by takes size, writes or both")
	case o.Window < time.Second:
		return blame.Usage("--window takes 1s or more")
	case o.SampleMB < 1:
		return blame.Usage("--sample takes 1 or more")
	case o.MaxKeys < 0:
		return blame.Usage("--max-keys takes 0 or more")
	}
	for _, name := range lists.Union(o.Without, lists.Keys(o.Join)) {
		if _, err := p.ShardNamed(name); err != nil {
			return err
		}
	}
	return nil
}
