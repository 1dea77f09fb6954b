package fence

import (
	"context"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// planKeys plans the triggers of the sharded tables.
func (p *planner) planKeys(ctx context.Context) error {
	shard := p.shard
	remembered, err := pg.Column[string](ctx, shard.Schema.On(shard), `SELECT name FROM {schema}.fenced`)
	if pg.IgnoreMissing(err) != nil {
		return err
	}
	// The first move looks for rows that the fence would cut off, before it fences any table.
	if !p.goal.fences(shard.Name) && !p.present.any("insert") && len(remembered) == 0 {
		return nil
	}
	forgotten, unkeyed := lists.Set(remembered), map[uint32]bool{}
	for _, shape := range p.shapes {
		switch {
		case CanCover(shape):
			p.planTable(shape, forgotten[shape.Qualified()])
			delete(forgotten, shape.Qualified())
		case isKeyed(shape):
			p.Lasting.Add(precondition.FenceKeys, p.goal.Moved,
				"table "+shape.Name+" cannot be fenced, so it accepts other shards' keys",
				"make this role its owner, and shard it by an integer, numeric, text, uuid or enum column")
		case shape.Kind != schema.Sharded:
			for _, oid := range append(source.LeafOIDs(shape), shape.OID) {
				unkeyed[oid] = true
			}
		}
	}
	// A table that has only left the file keeps its fence, since its rows are still tenants'.
	p.add(p.present.dropSQL(shard, func(key triggerKey) bool {
		return unkeyed[key.table] && slices.Contains(keyTriggers, key.end)
	})...)
	if len(forgotten) > 0 {
		p.add(shard.Schema.SQL("DELETE FROM {schema}.fenced WHERE name IN (") +
			pg.Literals(lists.Keys(forgotten), ", ") + ")")
	}
	return nil
}

func (p *planner) planTable(shape *source.Shape, remembered bool) {
	triggers := triggersOfKeys(p.shard, shape)
	isNew := !remembered && !p.present.has(shape.OID, "insert")
	hasHole := p.present.hasHole(triggers)
	// A row that has got through a hole may be missing from a move's copy. So the coordinator has to find the hole.
	leftToMove := p.isInMove() && !p.isBehind() && !isNew && slices.ContainsFunc(triggers, p.present.lacks)
	fix := mends
	if leftToMove {
		fix = "the next cutover restores it, and copies again"
	}
	p.Mendable.Add(precondition.FenceTriggers, hasHole && !isNew,
		"a trigger of the fence on "+shape.Qualified()+" is dropped or disabled, so it accepts other shards' keys",
		"%s", fix)
	p.Mendable.Add(precondition.FenceTriggers, isNew && p.state.routing != nil,
		"table "+shape.Name+" is not fenced yet, so it accepts other shards' keys", mends)
	switch needed := lists.Filter(triggers, p.present.needs); {
	case len(needed) > 0 && !leftToMove:
		create := step{sql: createSQL(p.shard, shape, needed)}
		if hasHole {
			create.fences = shape.Name
		}
		p.tables = append(p.tables, create)
	case !remembered:
		p.add(rememberSQL(p.shard, shape.Qualified()))
	}
}

// hasCopies tells whether a shard has a copy of a replicated reference table.
func hasCopies(cfg *config.Config, shard string) bool {
	return slices.ContainsFunc(cfg.TableNames(), func(table string) bool { return homeOfCopy(cfg, shard, table) != "" })
}

// homeOfCopy names the shard from which this one's table is replicated, or is empty.
func homeOfCopy(cfg *config.Config, shard, table string) string {
	if entry := cfg.Tables[table]; entry.Replicate && entry.Reference != shard {
		return entry.Reference
	}
	return ""
}

// planCopies plans the triggers of the reference tables that are replicated to the shard. The application keeps any
// other reference table equal by itself, so it may write to each copy.
func (p *planner) planCopies() {
	copies := map[uint32]bool{}
	for _, shape := range p.shapes {
		home := homeOfCopy(p.config, p.shard.Name, shape.Name)
		if home == "" || !isTable(shape) {
			continue
		}
		for _, oid := range append(source.LeafOIDs(shape), shape.OID) {
			copies[oid] = true
		}
		cause := "its copy of reference table " + shape.Name + " accepts writes, which would be lost"
		switch missing := lists.Filter(triggersOfCopy(p.shard, shape, home), p.present.lacks); {
		case len(missing) == 0:
		case !isOwned(shape):
			p.Lasting.Add(precondition.FenceCopies, true, cause, "make this role its owner")
		default:
			p.Mendable.Add(precondition.FenceCopies,
				p.state.stored != nil && slices.ContainsFunc(missing, trigger.forRows), cause, mends)
			p.add(createSQL(p.shard, shape, missing))
		}
	}
	p.add(p.present.dropSQL(p.shard, func(key triggerKey) bool {
		return !copies[key.table] && slices.Contains(copyTriggers, key.end)
	})...)
}

func (p *Plan) add(statements ...string) {
	for _, sql := range statements {
		p.tables = append(p.tables, step{sql: sql})
	}
}

// InspectNew probes a shard that is about to be set up. If it owns no keys, any tenant's row on it is a stale copy, as
// on a clone of another shard. A fence that a teardown has left vouches for the rows behind it.
func InspectNew(
	ctx context.Context, shard *source.Shard, goal Goal, shapes []*source.Shape,
) (found precondition.Failures, err error) {
	if !goal.givesNoKeys(shard.Name) {
		return nil, nil
	}
	if kept, err := readKept(ctx, shard); err != nil || kept.routing != nil {
		return nil, err
	}
	var filled []string
	for _, shape := range lists.Filter(shapes, CanCover) {
		hasRows, err := pg.Value[bool](ctx, shard,
			"SELECT EXISTS (SELECT FROM "+shape.Qualified()+" WHERE "+pg.Ident(shape.ShardKey)+" IS NOT NULL)")
		if err != nil {
			return nil, err
		}
		if hasRows {
			filled = append(filled, shape.Name)
		}
	}
	found.Add(precondition.ShardEmpty, len(filled) > 0,
		"the placement gives it no keys, yet it has tenants' rows, as a clone of another shard would, in "+
			strings.Join(lists.Union(filled), ", "),
		"empty those tables, and let a move bring the rows; or if they are its own, correct the placement")
	return found, nil
}
