package compare

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema"
)

// maxContested is where the count of one table's rows in conflict stops, to bound memory.
const maxContested = 1_000_000

// contested holds the identities of a table that may be in conflict, and after confirmConflicts those that are.
type contested struct {
	mu         sync.Mutex
	identities map[string]bool
	overflowed bool
	// shrank is set if the last round cleared any.
	shrank bool
}

func (c *contested) add(identity string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.identities == nil:
		c.identities = map[string]bool{identity: true}
	case len(c.identities) < maxContested:
		c.identities[identity] = true
	case !c.identities[identity]:
		c.overflowed = true
	}
}

// ContestedKeys gives the shard keys that have a row in conflict.
func (t *Table) ContestedKeys() map[string]bool {
	keys := map[string]bool{}
	for identity := range t.contested.identities {
		keys[schema.SplitKey(identity)[0]] = true
	}
	return keys
}

// holder is a shard that has a row, other than as a move's copy. The owner is set if the row is misplaced there.
type holder struct{ shard, owner string }

func inConflict(holders []holder) bool {
	return len(holders) > 1 || len(holders) == 1 && holders[0].owner != ""
}

// locate looks up some identities on the table's shards, and returns their holders in the order of those shards. It
// visits the rows that views should hold.
func (c *Comparison) locate(
	ctx context.Context, t *Table, identities []string, visit func(shard string, table *schema.Table, row schema.Row),
) (map[string][]holder, error) {
	holders := map[string][]holder{}
	for _, shard := range t.Shards {
		err := c.fetch(ctx, shard, t.Name, identities, func(table *schema.Table, row schema.Row) {
			ownership, owner := c.ownership(shard.Name, table.PlacementKey(row))
			identity, found := string(table.AppendIdentity(nil, row)), holder{shard.Name, owner}
			if ownership != copied && !slices.Contains(holders[identity], found) {
				holders[identity] = append(holders[identity], found)
			}
			if ownership.counts() {
				visit(shard.Name, table, row)
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return holders, nil
}

// confirmConflicts keeps the rows that are in conflict in two rounds, WriteGrace apart, and makes findings of them. It
// goes on while a round clears any, since the application is then cleaning up after a move of its own.
//
// Unlike recheck, it ignores the log: a row that two shards keep writing is still in conflict.
func (c *Comparison) confirmConflicts(ctx context.Context) error {
	tables := slices.Clone(c.Tables)
	for round := 0; round < maxRounds; round++ {
		tables = slices.DeleteFunc(tables, func(t *Table) bool {
			return t.Err != nil || len(t.contested.identities) == 0 || round >= confirmations && !t.contested.shrank
		})
		if len(tables) == 0 {
			break
		}
		c.report("rechecking conflicts between shards", float64(round)/maxRounds)
		if err := retry.Sleep(ctx, time.Duration(min(round, 1))*conflict.WriteGrace); err != nil {
			return err
		}
		if err := c.refresh(ctx, tables); err != nil {
			return err
		}
		if err := Each(ctx, tables, c.recheckConflicts); err != nil {
			return err
		}
	}
	for _, t := range c.Tables {
		if t.Err == nil && t.contested.overflowed {
			t.Err = fmt.Errorf("over %d rows were in conflict between shards, which is too many to compare the rest: "+
				"mend any conflict that is listed, and try again", maxContested)
		}
	}
	return nil
}

func (c *Comparison) recheckConflicts(ctx context.Context, t *Table) error {
	identities, found := lists.Keys(t.contested.identities), findings{}
	t.Findings = nil
	for batch := range slices.Chunk(identities, chunkRows) {
		holders, err := c.locate(ctx, t, batch, func(string, *schema.Table, schema.Row) {})
		if err != nil {
			return err
		}
		for _, identity := range batch {
			if !inConflict(holders[identity]) {
				delete(t.contested.identities, identity)
			}
			found.add(identity, holders[identity])
		}
	}
	t.contested.shrank = len(t.contested.identities) < len(identities)
	entry, _ := c.Config.Table(t.Name)
	for _, f := range found {
		f.Table, f.PerSchema, f.AtLeast = t.Name, entry.Schemas != "", t.contested.overflowed
		t.Findings = append(t.Findings, *f)
	}
	return nil
}

// findings counts rows by their kind of conflict and its two shards.
type findings map[[3]string]*conflict.Finding

func (f findings) add(identity string, holders []holder) {
	for i, h := range holders {
		if h.owner != "" {
			f.of(conflict.Misplaced, h.shard, h.owner).Add(identity)
		}
		for _, other := range holders[:i] {
			f.of(conflict.Collision, min(h.shard, other.shard), max(h.shard, other.shard)).Add(identity)
		}
	}
}

func (f findings) of(kind conflict.Kind, shard, other string) *conflict.Finding {
	key := [3]string{string(kind), shard, other}
	if f[key] == nil {
		f[key] = &conflict.Finding{Kind: kind, Shard: shard, Other: other}
	}
	return f[key]
}
