package source

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
)

// Repair is one change to the publication or to replica identities.
type Repair struct {
	// Statements run in order, and each needs those before it.
	Statements []string
	// Urgent is set if the application's updates fail until it is done.
	Urgent bool
	// Fallback, if set, is for when an urgent repair cannot get its lock. It lets the updates through under a weaker
	// lock, at the price of a backfill.
	Fallback string
	// Publishes is set if it adds a table to the publication.
	Publishes bool
}

// PublicationRepairs lists what would bring the publication and the replica identities in line with the survey.
func (s *Shard) PublicationRepairs(ctx context.Context, survey *Survey) (repairs []Repair, err error) {
	for _, name := range lists.Keys(survey.Shapes) {
		switch shape := survey.Shapes[name]; {
		case !survey.mayPublish(name) || shape.OID == 0:
		case shape.Problem == "":
			repairs = append(repairs, s.captureRepairs(survey, shape)...)
		default:
			repairs = append(repairs, s.withdrawalRepairs(shape)...)
		}
	}
	// A process with another configuration file cannot tell which tables should not be published.
	if !survey.IsApplied() {
		return repairs, nil
	}
	others, err := s.UnpublishOthersSQL(ctx, survey.Shapes)
	if err != nil {
		return nil, err
	}
	for _, sql := range others {
		repairs = append(repairs, Repair{Statements: []string{sql}})
	}
	if len(others) > 0 {
		return repairs, nil // their identities are put back at the next survey
	}
	plans, gone, err := s.planReleases(ctx, nil, survey.Shapes)
	for _, sql := range s.releaseSQL(plans, gone) {
		repairs = append(repairs, Repair{Statements: []string{sql}})
	}
	return repairs, err
}

// captureRepairs is for a table that can be captured. Once it is published, each leaf has a repair of its own, so that
// a lock on one does not hold up the others.
func (s *Shard) captureRepairs(survey *Survey, shape *Shape) (repairs []Repair) {
	published, plans := shape.Published != 0, shape.facts.identities
	blocked := func(p identityPlan) bool { return p.blocksWrites(published) }
	if !survey.Applied.ExpectsTracked(survey.config) && !survey.resuming {
		// The applied file may ask for another identity, so one that works is left alone.
		plans = lists.Filter(plans, func(p identityPlan) bool {
			return p.record == nil || blocked(p) || !p.present().has(shape.identityColumns())
		})
	}
	if !published {
		urgent := slices.ContainsFunc(plans, blocked) || len(shape.facts.Narrowed) > 0
		return []Repair{{Statements: s.publishSQL(shape, plans), Urgent: urgent, Publishes: true}}
	}
	for _, p := range lists.Filter(plans, identityPlan.alters) {
		repair := Repair{Statements: s.identitySQL([]identityPlan{p}), Urgent: blocked(p)}
		if repair.Urgent && !p.blocksWrites(false) {
			repair.Fallback = s.unpublishSQL(shape.Qualified())
		}
		repairs = append(repairs, repair)
	}
	if records := s.identitySQL(lists.Filter(plans, func(p identityPlan) bool { return !p.alters() })); records != nil {
		repairs = append(repairs, Repair{Statements: records})
	}
	return repairs
}

// withdrawalRepairs is for a table that cannot be captured. If the pipeline has a part in failing its updates, it
// leaves the publication and gets its identity back.
func (s *Shard) withdrawalRepairs(shape *Shape) []Repair {
	var statements []string
	// Each new partition of a table with no primary key would start with no identity.
	blocked := shape.RelKind == "p" && !shape.hasPrimaryKey()
	for _, p := range shape.facts.identities {
		blocked = blocked || p.blocksWrites(true)
		if release := p.planRelease(); p.blocksWrites(false) && release.alters() {
			statements = append(statements, s.identitySQL([]identityPlan{release})...)
		}
	}
	if blocked && shape.Published != 0 {
		statements = slices.Insert(statements, 0, s.unpublishSQL(shape.Qualified()))
	}
	if len(statements) == 0 {
		return nil
	}
	return []Repair{{Statements: statements, Urgent: true}}
}

// ExecRepair runs one of a Repair's statements, unless the shard has been paused or unregistered since the survey. A
// teardown that starts meanwhile waits for it, and so sees what it has changed.
func (s *Shard) ExecRepair(ctx context.Context, sql string) error {
	require := "DO " + pg.Literal(s.Schema.SQL(`BEGIN PERFORM FROM {schema}.state WHERE NOT paused FOR KEY SHARE;
		IF NOT FOUND THEN RAISE 'the shard is paused, or not set up'; END IF; END`))
	return pg.Exec(ctx, s.pool, require+"; "+sql)
}
