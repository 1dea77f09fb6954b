package capture

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// catalogue follows the definitions of the captured tables. The WAL carries no DDL, so it polls the system catalogues
// and compares what it finds with the shapes that are stored on the shard.
//
// A new shape is stored in the same transaction as the gap and the backfill that the change calls for, and before the
// stream may use it. So each change is acted on exactly once, whenever the process crashes.
type catalogue struct {
	session *session
	current atomic.Pointer[shapes]

	refreshing sync.Mutex
	// digest is the catalogue's at the last survey.
	digest string
	// seen is the snapshot of the last refresh. The shapes reflect every transaction that it sees.
	seen    source.Snapshot
	repairs *repairer
}

// shapes is the result of one survey. It is immutable, so any goroutine may read it without a lock.
type shapes struct {
	byName  map[string]*source.Shape
	byTable source.Catalogue
	byLeaf  map[uint32]*source.Shape
	// notSetUp lists the tables in the configuration file that `shardstream setup` has not yet handed to capture.
	notSetUp []string
	// applied is set if this process has the same configuration file as the last setup had.
	applied bool
	// watchNames is set if a table that is created or renamed could become a captured one. The digest then has to cover
	// the names of all tables.
	watchNames bool
}

func loadCatalogue(ctx context.Context, s *session) (*catalogue, error) {
	c := &catalogue{session: s, repairs: newRepairer(s.Reader)}
	c.current.Store(&shapes{})
	return c, c.load(ctx)
}

// owner returns the captured relation that a table or partition belongs to, or nil.
func (c *catalogue) owner(oid uint32) *source.Shape { return c.current.Load().byLeaf[oid] }

// refresh acts on all DDL that is visible to queries when it is called. It costs one query if there was none.
func (c *catalogue) refresh(ctx context.Context) error {
	c.refreshing.Lock()
	defer c.refreshing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	// The digest is taken before the survey. DDL that commits during the survey then changes the next digest.
	last := c.current.Load()
	digest, seen, err := c.session.Shard.Digest(ctx, last.byName, last.watchNames)
	if err != nil {
		return err
	}
	if digest != c.digest {
		survey, err := c.survey(ctx)
		if err != nil {
			return err
		}
		next, err := c.follow(ctx, survey)
		if err != nil {
			return err
		}
		c.current.Store(next)
	}
	c.digest, c.seen = digest, seen
	return nil
}

// peek returns the catalogue's digest, and acts on nothing. It never waits for a refresh. If nothing has changed since
// the last one, it counts as another.
func (c *catalogue) peek(ctx context.Context) (digest string, seen source.Snapshot, err error) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	last := c.current.Load()
	digest, seen, err = c.session.Shard.Digest(ctx, last.byName, last.watchNames)
	if err == nil && c.refreshing.TryLock() {
		defer c.refreshing.Unlock()
		if digest == c.digest {
			c.seen = seen
		}
	}
	return digest, seen, err
}

// lastCheck waits for a refresh that is under way to end, and returns the snapshot that the shapes are current to.
func (c *catalogue) lastCheck() source.Snapshot {
	c.refreshing.Lock()
	defer c.refreshing.Unlock()
	return c.seen
}

// follow compares a survey with the stored shapes, records the differences, and returns the shapes to use from now on.
func (c *catalogue) follow(ctx context.Context, survey *source.Survey) (*shapes, error) {
	s := c.session
	next := &shapes{
		byName: survey.Shapes, byLeaf: map[uint32]*source.Shape{}, applied: survey.IsApplied(),
		watchNames: s.Config.HasPatterns(),
	}
	var changes []relationChange
	for name, old := range survey.Tracked {
		if survey.Shapes[name] == nil {
			changes = append(changes, c.departure(old, next.applied)...)
		}
	}
	samples := s.Shard.SampleLeaves(ctx, toSample(survey), c.seen)
	for name, shape := range survey.Shapes {
		old, tracked := survey.Tracked[name]
		if !tracked && !shape.Discovered() {
			if !slices.Contains(c.current.Load().notSetUp, name) {
				s.Log.Error().Str("table", name).Msgf("the table is not set up: %v", pg.ErrNotSetUp)
			}
			if survey.Applied.ExpectsTracked(s.Config) {
				changes = append(changes, c.untracked(shape))
			}
			next.notSetUp = append(next.notSetUp, name)
			delete(survey.Shapes, name)
			continue
		}
		survey.Diagnose(name)
		if now := (source.Tracked{Name: name, Shape: shape, Problem: shape.Problem}); !sameJSON(old, now) {
			changes = append(changes, relationChange{
				table: shape.Name, tenant: shape.Tenant(), now: now, drift: compare(old, now, samples),
				emptied: emptiedBetween(old.Shape, shape),
			})
		}
		for _, leaf := range shape.Leaves {
			if !shape.LeftOut && (next.byLeaf[leaf.OID] == nil || shape.Problem == "") {
				next.byLeaf[leaf.OID] = shape
			}
		}
	}
	for name, entry := range s.Config.Tables {
		shape := survey.Shapes[name]
		next.watchNames = next.watchNames ||
			shape == nil || shape.OID == 0 || shape.Relation != entry.Relation || shape.Schema != entry.Schema
	}
	next.byTable = survey.Catalogue()
	return next, c.record(ctx, changes, next.byTable)
}

// departure handles a tracked relation that the survey lacks. Either it was dropped, or this process's configuration
// file does not capture it. It returns one change or none.
func (c *catalogue) departure(old source.Tracked, applied bool) []relationChange {
	s := c.session
	gone := relationChange{
		table: source.TableOf(s.Config, old.Name), now: source.Tracked{Name: old.Name}, untrack: applied,
	}
	if old.Shape != nil {
		gone.table, gone.tenant = old.Shape.Name, old.Shape.Tenant()
	}
	switch {
	case applied && s.Shard.Captures(s.Config, gone.table):
		gone.drift, gone.emptied = drift{gap: &schema.Gap{}, refresh: true}, emptiedBetween(old.Shape, nil)
	case old.Shape != nil:
		problem := fmt.Sprintf("table %s is no longer captured from shard %s: %v",
			gone.table, s.Shard.Name, pg.ErrNotSetUp)
		gone.tenant, gone.drift = "", drift{gap: &schema.Gap{Problem: problem}}
	case !applied:
		return nil // setup has just added it, for a process with a newer configuration file
	}
	return []relationChange{gone}
}

// untracked handles a table whose row is missing from the tracked ones. Its changes are not published, so targets that
// have it must stop vouching for it.
func (c *catalogue) untracked(shape *source.Shape) relationChange {
	problem := fmt.Sprintf("table %s on shard %s: %v", shape.Name, c.session.Shard.Name, source.Untracked)
	return relationChange{table: shape.Name, drift: drift{gap: &schema.Gap{Problem: problem}}}
}

func sameJSON(a, b source.Tracked) bool {
	first, _ := json.Marshal(a) // strings and integers cannot fail
	second, _ := json.Marshal(b)
	return bytes.Equal(first, second)
}
