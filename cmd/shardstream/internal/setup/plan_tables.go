package setup

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// severity is the method by which a finding is added to a server's plan: block, problem or warn.
type severity func(plan *ServerPlan, format string, args ...any)

// planTables checks each table across all shards, and plans the publication of those that can be captured.
func (p planner) planTables(ctx context.Context, all *Plan, shards []*shardPlan) {
	checkDistinct(shards)
	surveyed := lists.Filter(shards, func(plan *shardPlan) bool { return plan.survey != nil })
	approved := approvals(surveyed)
	relations, setUp := map[string][]shardRelation{}, map[string]bool{}
	for _, plan := range surveyed {
		plan.survey.Approve(approved)
		for table, shapes := range plan.survey.Catalogue() {
			for _, shape := range shapes {
				relations[table] = append(relations[table], shardRelation{shape, plan})
			}
		}
		for name, t := range plan.survey.Tracked {
			if t.Shape == nil || !t.Shape.LeftOut {
				setUp[source.TableOf(p.Config, name)] = true
			}
			all.addCaptured(t.Shape)
		}
	}
	for _, table := range lists.Keys(relations) {
		p.checkTable(all, table, relations[table], setUp[table])
	}
	p.checkPatterns(relations)
	for _, table := range p.Config.NamedTables() {
		if len(relations[table]) > 0 || len(surveyed) < len(shards) {
			continue
		}
		all.Unusable[table] = nil
		if setUp[table] || p.hasView(ctx, table) {
			surveyed[0].warn("%s", pipeline.GoneNote(table))
		} else {
			surveyed[0].block("table %s: it does not exist on any shard: "+
				"create it, or correct its name in the file (names are case-sensitive)", table)
		}
	}
	for _, plan := range surveyed {
		plan.failed(p.planPublication(ctx, plan, approved))
		if plan.fence != nil {
			plan.addSQL(plan.fence.TablesSQL()...)
		}
		p.planSlot(plan)
	}
}

func (p *Plan) addCaptured(stored *source.Shape) {
	if stored == nil {
		return
	}
	if shape, err := stored.Table(); err == nil {
		p.captured.Add(shape)
	}
}

// hasView tells whether any target has a view of a table, which shows that the table has existed.
func (p planner) hasView(ctx context.Context, table string) bool {
	return slices.Contains(parallel.Map(p.Targets, func(target managed.Target) bool {
		views, _ := target.Views(ctx) // the target's own plan reports an error
		return slices.ContainsFunc(views, func(view sink.View) bool { return view.Table == table })
	}), true)
}

// approvals gives, by table, the columns that may be published although the configuration excludes their names
// elsewhere. Capture holds such a column back until a setup has approved it. This one keeps the earlier approvals of
// all shards, and approves the columns that are waiting, with a warning.
func approvals(shards []*shardPlan) map[string][]string {
	approved := map[string][]string{}
	for _, plan := range shards {
		for table, columns := range plan.survey.Applied.Approved {
			approved[table] = append(approved[table], columns...)
		}
	}
	for _, plan := range shards {
		for _, shape := range plan.survey.Shapes {
			columns := slices.DeleteFunc(shape.Unapproved(), func(c string) bool {
				return slices.Contains(approved[shape.Name], c)
			})
			if len(columns) > 0 {
				approved[shape.Name] = append(approved[shape.Name], columns...)
				plan.warn("table %s: setup publishes its columns %q, though the file keeps those names back "+
					"elsewhere: exclude them here too if they are secret", shape.Name, columns)
			}
		}
	}
	for table, columns := range approved {
		approved[table] = lists.Union(columns)
	}
	return approved
}

// checkTable reports a table's problems, and records its shapes if it can be captured. A problem blocks setup only if
// this setup would bring it about: the file names a table that is not set up yet, or an edit of the file breaks one
// that worked. Otherwise one broken table would keep setup from serving all the others.
func (p planner) checkTable(all *Plan, table string, relations []shardRelation, setUp bool) {
	report, suffix := (*ServerPlan).block, ""
	survey := relations[0].plan.survey
	switch unchanged := survey.IsApplied() || survey.Applied.Fingerprint == ""; {
	case !setUp && !p.Config.Names(table):
		report, suffix = (*ServerPlan).warn, " is left out"
	case setUp && (unchanged || slices.ContainsFunc(relations, shardRelation.hadProblem)):
		report = (*ServerPlan).problem
	}
	var fit []shardRelation
	var unfit error
	reported := map[string]bool{}
	for _, r := range relations {
		problems := r.Problems()
		if r.Problem != "" && len(problems) == 0 {
			cause, fix, _ := strings.Cut(r.Problem, ": ")
			problems = []source.Problem{{Cause: cause, Fix: fix}}
		}
		// Tenants' schemas tend to be alike, so each cause is reported once for each shard.
		for _, problem := range problems {
			if key := r.plan.Name + problem.Cause; !reported[key] {
				reported[key] = true
				report(r.plan.ServerPlan, "table %s%s: %v", r.Label(), suffix, problem)
			}
		}
		if len(problems) == 0 {
			fit = append(fit, r)
			r.addNotes()
		} else {
			r.Problem = problems[0].Error()
			unfit = fmt.Errorf("table %s on %s: %w", r.Label(), r.plan.Name, problems[0])
		}
	}
	if unfit != nil && (setUp || len(fit) == 0) {
		all.Unusable[table] = unfit
		return
	}
	if suffix != "" {
		report = (*ServerPlan).problem
	}
	all.relations[table] = fit
	p.compareRelations(table, fit, all.Shapes, report)
}

// addNotes warns of what an operator should know about a relation that can be captured.
func (r shardRelation) addNotes() {
	if now := config.TableName(r.Schema, r.Relation); r.Kind != schema.PerSchema && now != r.Name {
		r.plan.warn("%s", pipeline.RenamedNote(r.Name, now))
	}
	if note := r.IdentityNote(); note != "" {
		r.plan.warn("table %s: %s", r.Name, note)
	}
	for _, c := range r.Columns {
		switch {
		case c.Generated == "v":
			r.plan.warn("table %s: virtual column %q is left out of every target: "+
				"Postgres does not stream such columns", r.Name, c.Name)
		case c.Withheld:
			r.plan.warn("table %s: generated column %q is left out of every target: "+
				"Postgres streams such columns from version 18", r.Name, c.Name)
		}
	}
}

// hadProblem tells whether capture had already found a problem with the relation, under the previous configuration.
func (r shardRelation) hadProblem() bool {
	return r.plan.survey.Tracked[r.Label()].Problem != ""
}

// planPublication publishes and tracks the relations that can be captured, and undoes that for those that have left the
// configuration.
func (p planner) planPublication(ctx context.Context, plan *shardPlan, approved map[string][]string) error {
	shard, survey := plan.shard, plan.survey
	// Record the new configuration first. Otherwise a capture that runs with the old one would undo the other steps.
	next := source.Applied{Fingerprint: p.Config.TablesFingerprint(), Approved: approved, Skipped: survey.Skipped}
	plan.addSQL(shard.ApplySQL(survey.Applied, next))
	var added, removed []string
	for _, name := range lists.Keys(survey.Shapes) {
		shape := survey.Shapes[name]
		if shape.Problem != "" {
			continue
		}
		if !plan.published {
			shape.Published = 0
		}
		if shape.OID != 0 && !plan.paused {
			plan.addSQL(shard.PublishSQL(shape)...)
		}
		if _, tracked := survey.Tracked[name]; !tracked {
			added = append(added, name)
		}
	}
	if len(added) > 0 {
		plan.addSQL(shard.TrackSQL(added))
	}
	// A relation that is gone while its table is still captured is left to capture, which also takes its rows out of
	// the targets.
	for _, name := range lists.Keys(survey.Tracked) {
		table := source.TableOf(p.Config, name)
		if shape := survey.Tracked[name].Shape; shape != nil {
			table = shape.Name
		}
		if survey.Shapes[name] == nil && !shard.Captures(p.Config, table) {
			removed = append(removed, name)
		}
	}
	// They are untracked before they are unpublished, or a running capture would publish them again.
	if len(removed) > 0 {
		plan.addSQL(shard.UntrackSQL(removed))
	}
	others, err := shard.UnpublishOthersSQL(ctx, survey.Shapes)
	if err != nil {
		return err
	}
	release, err := shard.PlanRelease(ctx, survey.Shapes)
	plan.addSQL(append(others, release.Statements...)...)
	for _, note := range release.Notes {
		plan.warn("%s", note)
	}
	return err
}
