package capture

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// catalogue follows the captured tables' definitions, which pgoutput does not carry.
//
// A shape is stored on the shard in the same transaction as the gap and the backfill that its change calls
// for, and before the stream may use it. So no change of shape is acted on twice, or not at all.
type catalogue struct {
	session *session
	names   []string
	current atomic.Pointer[shapes]

	refreshing sync.Mutex
	tracked    map[string]source.Tracked
	// digest is that of the catalogue when it was last inspected, or empty while something is left to do.
	digest string
}

type shapes struct {
	byName map[string]*source.Shape
	byLeaf map[uint32]string
}

func loadCatalogue(ctx context.Context, s *session) (*catalogue, error) {
	c := &catalogue{session: s, names: source.Tables(s.Config, s.Shard.Name)}
	c.current.Store(&shapes{})
	var err error
	if c.tracked, err = s.Shard.Tracked(ctx); err != nil {
		return nil, err
	}
	for name, table := range c.tracked {
		if table.Shape != nil && !slices.Contains(c.names, name) {
			gap := &schema.Gap{Table: name, Problem: fmt.Sprintf("table %s is no longer captured from shard %s: %v", name, s.Shard.Name, pg.ErrNotSetUp)}
			if err := c.record(ctx, source.Tracked{Name: name}, drift{gap: gap}); err != nil {
				return nil, err
			}
		}
	}
	return c, c.refresh(ctx)
}

func (c *catalogue) shape(table string) *source.Shape { return c.current.Load().byName[table] }

// owner finds the captured table that a table or partition belongs to.
func (c *catalogue) owner(oid uint32) (string, *source.Shape) {
	current := c.current.Load()
	name := current.byLeaf[oid]
	return name, current.byName[name]
}

// refresh acts on every change that queries can see when it is called.
func (c *catalogue) refresh(ctx context.Context) error {
	c.refreshing.Lock()
	defer c.refreshing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	shard := c.session.Shard
	// The digest is taken first, so that a change during the inspection is looked at again.
	digest, err := shard.Digest(ctx, c.current.Load().byName)
	if err != nil || digest == c.digest {
		return err
	}
	found, settled, err := c.inspect(ctx)
	if err != nil {
		return err
	}
	next := &shapes{byName: found, byLeaf: map[uint32]string{}}
	for _, name := range c.names {
		if err := c.follow(ctx, name, found[name]); err != nil {
			return fmt.Errorf("table %s: %w", name, err)
		}
		for _, leaf := range found[name].Leaves {
			next.byLeaf[leaf.OID] = name
		}
	}
	c.current.Store(next)
	if c.digest = digest; !settled {
		c.digest = ""
	}
	return nil
}

// inspect first mends what it can: a new partition's replica identity, a table that left the publication.
func (c *catalogue) inspect(ctx context.Context) (found map[string]*source.Shape, settled bool, err error) {
	shard, tables := c.session.Shard, c.session.Config.Tables
	if c.tracked, err = shard.Tracked(ctx); err != nil {
		return nil, false, err
	}
	if found, err = shard.Inspect(ctx, shard.DB, tables, c.names...); err != nil {
		return nil, false, err
	}
	settled, mended := true, false
	for name, shape := range found {
		var statements []string
		switch {
		case c.tracked[name].Name == "":
			settled = false
		case len(shape.Obstacles(tables[name])) == 0:
			statements = shard.PublishSQL(tables[name], shape)
		case shape.Published != 0 && shape.BlocksWrites():
			statements = []string{shard.UnpublishSQL(source.Qualified(tables[name]))}
		}
		settled = settled && shape.OID != 0 && len(statements) == 0
		for _, statement := range statements {
			if _, err := shard.DB.Exec(ctx, statement); err != nil {
				c.session.Log.Warn().Err(err).Str("statement", statement).Msg("will try again")
				break
			}
			mended = true
		}
	}
	if mended {
		found, err = shard.Inspect(ctx, shard.DB, tables, c.names...)
	}
	return found, settled, err
}

func (c *catalogue) follow(ctx context.Context, name string, shape *source.Shape) error {
	old, table := c.tracked[name], c.session.Config.Tables[name]
	if old.Name == "" {
		// Setup has not handed it over yet, or has taken it away.
		if earlier := c.shape(name); earlier == nil || earlier.OID != 0 {
			c.session.Log.Error().Str("table", name).Msgf("the table is not set up: %v", pg.ErrNotSetUp)
		}
		*shape = source.Shape{}
		return nil
	}
	shape.KeepExclusions(old.Shape, table.Exclude)
	now := source.Tracked{Name: name, Shape: shape}
	if obstacles := shape.Obstacles(table); len(obstacles) > 0 {
		now.Problem = fmt.Sprintf("table %s on shard %s: %v", name, c.session.Shard.Name, obstacles[0])
	} else if shape.Published == 0 {
		now.Problem = fmt.Sprintf("table %s on shard %s is not in the publication: %v", name, c.session.Shard.Name, pg.ErrNotSetUp)
	}
	if reflect.DeepEqual(old, now) {
		return nil
	}
	return c.record(ctx, now, compare(old, now))
}

// outdated follows rows that are about to be published in a shape that the table no longer has.
// A change that was undone before the catalogue was looked at leaves no other trace.
func (c *catalogue) outdated(ctx context.Context, name string, columns []string) error {
	c.refreshing.Lock()
	defer c.refreshing.Unlock()
	if c.tracked[name].Problem != "" {
		return nil
	}
	return c.record(ctx, c.tracked[name], drift{gap: &schema.Gap{Table: name, Columns: columns}})
}

func (c *catalogue) record(ctx context.Context, now source.Tracked, d drift) error {
	shard, signal := c.session.Shard, source.Signal{Gap: d.gap}
	if d.gap != nil && d.gap.Problem == "" {
		table, err := now.Shape.Table(now.Name)
		if err != nil {
			return err
		}
		d.gap.Schema, signal.Table = table.Version(), json.RawMessage(table.JSON())
	}
	err := pgx.BeginFunc(ctx, shard.DB, func(tx pgx.Tx) error {
		if err := shard.Track(ctx, tx, now); err != nil {
			return err
		}
		if d.gap != nil {
			if err := shard.Send(ctx, tx, signal); err != nil {
				return err
			}
		}
		if !d.needsBackfill() {
			return nil
		}
		_, err := shard.RequestBackfill(ctx, tx, schema.Scope{Table: now.Name, IfMissing: !d.refresh})
		return err
	})
	if err != nil {
		return err
	}
	if d.gap != nil && d.gap.Problem != "" {
		c.session.Log.Error().Msg(d.gap.Problem)
	}
	c.tracked[now.Name] = now
	return nil
}
