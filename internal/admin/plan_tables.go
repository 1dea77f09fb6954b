package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// reporter adds a finding to a server's plan, as a problem, a trouble or a warning.
type reporter func(plan *ServerPlan, format string, args ...any)

// planTables judges each table over all shards, and plans what those that can be captured still need.
func (p *Pipeline) planTables(ctx context.Context, all *Plan, shards []*shardPlan) {
	checkDistinct(shards)
	surveyed := slices.DeleteFunc(slices.Clone(shards), func(plan *shardPlan) bool { return plan.survey == nil })
	approved := approvals(surveyed)
	relations, setUp := map[string][]held{}, map[string]bool{}
	for _, plan := range surveyed {
		plan.survey.Approve(approved)
		for table, shapes := range plan.survey.Catalogue() {
			for _, shape := range shapes {
				relations[table] = append(relations[table], held{shape, plan})
			}
		}
		for name, t := range plan.survey.Tracked {
			if t.Shape == nil || !t.Shape.LeftOut {
				setUp[source.TableOf(p.Config, name)] = true
			}
			all.addCaptured(t.Shape)
		}
	}
	for _, table := range slices.Sorted(maps.Keys(relations)) {
		p.judgeTable(all, table, relations[table], setUp[table])
	}
	p.checkPatterns(relations)
	for _, table := range p.Config.NamedTables() {
		if len(relations[table]) > 0 || len(surveyed) < len(shards) {
			continue
		}
		all.unsure[table] = nil
		if setUp[table] || p.hasView(ctx, table) {
			surveyed[0].warn("%s", goneNote(table))
		} else {
			surveyed[0].problem("table %s: it does not exist on any shard: create it, or correct its name in the file (names are case-sensitive)", table)
		}
	}
	for _, plan := range surveyed {
		plan.failed(p.planPublication(ctx, plan, approved))
		if plan.slotStep != "" {
			plan.run(plan.slotStep)
		}
	}
}

func (p *Plan) addCaptured(stored *source.Shape) {
	if stored == nil {
		return
	}
	if shape, err := stored.Table(); err == nil && !hasShape(p.captured[shape.Name], shape) {
		p.captured[shape.Name] = append(p.captured[shape.Name], shape)
	}
}

// hasView tells whether any target has a view of a table, which shows that the table has existed.
func (p *Pipeline) hasView(ctx context.Context, table string) bool {
	return slices.Contains(each(p.Targets, func(target managed.Target) bool {
		views, _ := target.Views(ctx) // the target's own plan reports an error
		return slices.ContainsFunc(views, func(view sink.View) bool { return view.Table == table })
	}), true)
}

// approvals adds the columns that wait for setup to those that earlier ones approved, over all shards.
func approvals(shards []*shardPlan) map[string][]string {
	approved := map[string][]string{}
	for _, plan := range shards {
		for table, columns := range plan.survey.Applied.Approved {
			approved[table] = append(approved[table], columns...)
		}
	}
	for _, plan := range shards {
		for _, shape := range plan.survey.Shapes {
			columns := slices.DeleteFunc(shape.Unapproved(), func(c string) bool { return slices.Contains(approved[shape.Name], c) })
			if len(columns) > 0 {
				approved[shape.Name] = append(approved[shape.Name], columns...)
				plan.warn("table %s: setup publishes its columns %q, though the file keeps those names back elsewhere: exclude them here too if they are secret",
					shape.Name, columns)
			}
		}
	}
	for table, columns := range approved {
		approved[table] = slices.Compact(slices.Sorted(slices.Values(columns)))
	}
	return approved
}

// judgeTable blocks setup only for a table that the file names and that has yet to be set up as the file has it.
func (p *Pipeline) judgeTable(all *Plan, table string, relations []held, setUp bool) {
	report, suffix := (*ServerPlan).problem, ""
	switch unchanged := relations[0].plan.survey.IsApplied() || relations[0].plan.survey.Applied.Fingerprint == ""; {
	case !setUp && !p.Config.Names(table):
		report, suffix = (*ServerPlan).warn, " is left out"
	case setUp && unchanged:
		report = (*ServerPlan).trouble
	case setUp && slices.ContainsFunc(relations, func(r held) bool { return r.plan.hadProblem(r.Shape) }):
		report = (*ServerPlan).trouble
	}
	var fit []held
	var unfit error
	said := map[string]bool{}
	for _, r := range relations {
		problems := r.Problems()
		if r.Problem != "" && len(problems) == 0 {
			cause, fix, _ := strings.Cut(r.Problem, ": ")
			problems = []source.Problem{{Cause: cause, Fix: fix}}
		}
		// Tenants' schemas tend to be alike, so the first with each cause stands for the others.
		for _, problem := range problems {
			if key := r.plan.Name + problem.Cause; !said[key] {
				said[key] = true
				report(r.plan.ServerPlan, "table %s%s: %v", r.Label(), suffix, problem)
			}
		}
		for _, note := range tableNotes(r.Shape) {
			if key := r.plan.Name + note; !said[key] && len(problems) == 0 {
				said[key] = true
				r.plan.warn("%s", note)
			}
		}
		if len(problems) == 0 {
			fit = append(fit, r)
		} else {
			r.Problem = problems[0].Error()
			unfit = fmt.Errorf("table %s on %s: %w", r.Label(), r.plan.Name, problems[0])
		}
	}
	if unfit != nil && (setUp || len(fit) == 0) {
		all.unsure[table] = unfit
		return
	}
	if suffix != "" {
		report = (*ServerPlan).trouble
	}
	all.shapes[table] = p.compareRelations(table, fit, report)
}

// hadProblem tells whether capture found a problem with a relation under the file that it had.
func (s *shardPlan) hadProblem(shape *source.Shape) bool {
	return s.survey.Tracked[shape.Label()].Problem != ""
}

// planPublication hands the relations that can be captured over to capture, and takes away those that have left the file.
func (p *Pipeline) planPublication(ctx context.Context, plan *shardPlan, approved map[string][]string) error {
	shard, survey := plan.shard, plan.survey
	// This comes first, or a capture with the old file would undo the rest.
	next := source.Applied{Fingerprint: p.Config.TablesFingerprint(), Approved: approved, Skipped: survey.Skipped}
	if sql := shard.ApplySQL(survey.Applied, next); sql != "" {
		plan.run(sql)
	}
	var added, removed []string
	for _, name := range slices.Sorted(maps.Keys(survey.Shapes)) {
		shape := survey.Shapes[name]
		if shape.Problem != "" {
			continue
		}
		if !plan.published {
			shape.Published = 0
		}
		if shape.OID != 0 {
			for _, statement := range shard.PublishSQL(shape) {
				plan.run(statement)
			}
		}
		if _, tracked := survey.Tracked[name]; !tracked {
			added = append(added, "("+pg.Literal(name)+")")
		}
	}
	if len(added) > 0 {
		plan.run(shard.Schema.SQL("INSERT INTO {schema}.tables (name) VALUES ") + strings.Join(added, ", ") + " ON CONFLICT DO NOTHING")
	}
	// A relation whose table is still captured is left to capture, which also takes its rows out of the targets.
	for _, name := range slices.Sorted(maps.Keys(survey.Tracked)) {
		table := source.TableOf(p.Config, name)
		if shape := survey.Tracked[name].Shape; shape != nil {
			table = shape.Name
		}
		if survey.Shapes[name] == nil && !shard.Captures(p.Config, table) {
			removed = append(removed, pg.Literal(name))
		}
	}
	// They are untracked before they are unpublished, or a running capture would publish them again.
	if len(removed) > 0 {
		plan.run(shard.Schema.SQL("DELETE FROM {schema}.tables WHERE name IN (") + strings.Join(removed, ", ") + ")")
	}
	others, err := shard.UnpublishOthersSQL(ctx, survey.Shapes)
	for _, statement := range others {
		plan.run(statement)
	}
	return err
}
