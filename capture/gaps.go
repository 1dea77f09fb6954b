package capture

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// relationChange is how one relation differs from its stored shape.
type relationChange struct {
	// table is the captured table, and tenant the relation's schema if each tenant has one.
	table, tenant string
	// now is the state to store, or zero if there is none. If untrack is set, the relation of that name is forgotten
	// instead.
	now     source.Tracked
	untrack bool
	// emptied is set if rows were lost with a table or a partition that was dropped or detached.
	emptied *schema.Scope
	drift
}

// record stores the new shapes, signals their gaps and queues their backfills, all in one transaction.
func (c *catalogue) record(ctx context.Context, changes []relationChange, catalogue source.Catalogue) error {
	if len(changes) == 0 {
		return nil
	}
	byTable := map[string][]relationChange{}
	var stored []source.Tracked
	var forgotten []string
	for _, change := range changes {
		byTable[change.table] = append(byTable[change.table], change)
		if change.untrack {
			forgotten = append(forgotten, change.now.Name)
		} else if change.now.Name != "" {
			stored = append(stored, change.now)
		}
	}
	return c.session.Shard.Transact(ctx, func(tx source.Metadata) error {
		if err := tx.Track(ctx, stored, forgotten); err != nil {
			return err
		}
		for _, table := range lists.Keys(byTable) {
			if err := signalEmptied(ctx, tx, table, byTable[table]); err != nil {
				return err
			}
			if err := c.announce(ctx, tx, table, byTable[table], catalogue[table]); err != nil {
				return err
			}
			for _, change := range byTable[table] {
				if _, err := change.partitions.announce(ctx, tx, change.now.Shape); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// report stores a gap that the stream has found, and queues its backfill. The catalogue cannot find every gap by
// itself: DDL that is undone between two surveys shows only in the WAL.
func (c *catalogue) report(ctx context.Context, shape *source.Shape, gap schema.Gap) error {
	c.refreshing.Lock()
	defer c.refreshing.Unlock()
	current := c.current.Load()
	if current.hasProblem(shape) {
		return nil // it will be backfilled once its problem is fixed
	}
	return c.record(ctx, []relationChange{{table: shape.Name, tenant: shape.Tenant(), drift: drift{gap: &gap}}},
		current.byTable)
}

// hasProblem tells whether the relation that a shape once described cannot be captured now.
func (s *shapes) hasProblem(shape *source.Shape) bool {
	return slices.ContainsFunc(s.byTable[shape.Name], func(now *source.Shape) bool {
		return now.Tenant() == shape.Tenant() && now.Problem != ""
	})
}

// announce signals the gaps of one table and queues its backfill. It merges the changes of the table's relations, so
// that a migration of many tenants' schemas costs one backfill. Relations with a problem get a separate gap and no
// backfill.
func (c *catalogue) announce(
	ctx context.Context, tx source.Metadata, table string, changes []relationChange, relations []*source.Shape,
) error {
	var healthy, paused merged
	for _, change := range changes {
		if change.gap != nil && change.gap.Problem != "" {
			paused.add(change)
		} else if change.gap != nil || change.refresh {
			healthy.add(change)
		}
	}
	for _, m := range []*merged{&healthy, &paused} {
		if m.gap == nil {
			continue
		}
		m.gap.Table, m.gap.Keys = table, m.keys(relations)
		signal := source.Signal{Gap: m.gap}
		if shape := m.shape(relations); shape != nil && m == &healthy {
			published, err := shape.Table()
			if err != nil {
				return err
			}
			m.gap.Schema, signal.Table = published.Version(), json.RawMessage(published.JSON())
		}
		if err := tx.Signal(ctx, signal); err != nil {
			return err
		}
	}
	if paused.gap != nil {
		c.session.Log.Warn().Msg(paused.gap.Problem)
	}
	if !healthy.needsBackfill() {
		return nil
	}
	keys := healthy.keys(relations)
	_, err := tx.RequestBackfills(ctx, schema.Scope{
		Table: table, Keys: keys, IfMissing: !healthy.refresh && keys == nil,
	})
	return err
}

// merged is the drift of several relations of one table.
type merged struct {
	drift
	tenants []string
	// changed lists the columns whose values changed in any of the relations. Such a column does not count as merely
	// renamed.
	changed []string
}

func (m *merged) add(c relationChange) {
	m.tenants, m.refresh = append(m.tenants, c.tenant), m.refresh || c.refresh
	if c.gap == nil {
		return
	}
	if m.gap == nil {
		m.gap = &schema.Gap{Problem: c.gap.Problem}
	}
	for _, column := range c.gap.Columns {
		m.gap.Columns = lists.AppendNew(m.gap.Columns, column)
		if !slices.Contains(c.gap.Renamed, column) && !slices.Contains(m.changed, column) {
			m.changed = append(m.changed, column)
		}
	}
	m.gap.Rows = m.gap.Rows || c.gap.Rows
	m.gap.Renamed = slices.DeleteFunc(slices.Clone(m.gap.Columns), func(column string) bool {
		return slices.Contains(m.changed, column)
	})
}

// keys returns the tenants that the drift is limited to. It returns nil, which means the whole table, if the table has
// no schema for each tenant or if the tenants are too many to list.
func (m *merged) keys(relations []*source.Shape) []string {
	if len(m.tenants) > schema.MaxGapKeys || slices.Contains(m.tenants, "") {
		return nil
	}
	// If every tenant lacks rows, say so of the whole table. A target that has yet to load the table would otherwise
	// get its rows twice: once from this backfill, and once from the one that it requests.
	everyTenant := !slices.ContainsFunc(relations, func(r *source.Shape) bool { return !r.MayHold(m.tenants) })
	if everyTenant && m.gap != nil && m.gap.Rows {
		return nil
	}
	return slices.Sorted(slices.Values(m.tenants))
}

// shape returns one of the changed relations that still exists and can be captured, or nil.
func (m *merged) shape(relations []*source.Shape) *source.Shape {
	for _, r := range relations {
		if r.Problem == "" && slices.Contains(m.tenants, r.Tenant()) {
			return r
		}
	}
	return nil
}

// tenantKeys returns the shard key of a tenant's relation, which limits a gap to that tenant. For any other it is nil.
func tenantKeys(shape *source.Shape) []string {
	if shape.Kind != schema.PerSchema {
		return nil
	}
	return []string{shape.Tenant()}
}
