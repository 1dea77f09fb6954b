// Package childkey is `shardstream reshard prepare`. A move takes only rows that have a shard key, so this writes the
// migration that gives one to each table whose rows belong to a tenant only by way of foreign keys. It changes nothing.
//
// Start with Prepare, in childkey.go. It reads the tables (catalogue.go), chooses where each takes its key from
// (paths.go), and fills in migration.sql (migration.go).
package childkey

import (
	"context"
	"fmt"
	"strings"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
)

// Request is the flags of the command.
type Request struct {
	// Shards is empty for all.
	Shards []string
	// Via has, as TABLE.COLUMN or TABLE.CONSTRAINT, the foreign keys to follow where a table has several.
	Via []string
}

// Plan is what the shards and the configuration need.
type Plan struct {
	// SQL is a script for psql, to be run on each of Shards. It is empty if no shard needs one.
	SQL    string   `json:"sql"`
	Shards []string `json:"shards"`
	// Lines go under tables in the configuration.
	Lines []string `json:"lines"`
	Notes []string `json:"notes"`
}

// Prepare plans for each shard, and fails if two need different scripts.
func Prepare(ctx context.Context, p *pipeline.Pipeline, request Request) (*Plan, error) {
	selection, err := p.ResolveNames(pipeline.Selection{Shards: request.Shards})
	if err != nil {
		return nil, err
	}
	plan := &Plan{Shards: []string{}, Lines: []string{}, Notes: []string{}}
	matched, anyKeyed := map[string]bool{}, false
	for _, name := range selection.Shards {
		tables, err := readCatalogue(ctx, p.Config, p.Shards[name])
		if err != nil {
			return nil, blame.On("shard "+name, err)
		}
		anyKeyed = anyKeyed || len(lists.Filter(tables, (*table).isKeyed)) > 0
		r := &resolver{config: p.Config, tables: tables, via: request.Via, matched: matched}
		if err := r.resolve(); err != nil {
			return nil, blame.On("shard "+name, err)
		}
		plan.Lines, plan.Notes = lists.AppendNew(plan.Lines, r.lines...), lists.AppendNew(plan.Notes, r.notes...)
		if err := plan.addScript(name, r.steps); err != nil {
			return nil, err
		}
	}
	if !anyKeyed {
		return nil, fmt.Errorf("no table on %s has a shard key: give the tenants' own table one under tables, "+
			"like merchants: {shard_key: id}", strings.Join(selection.Shards, ", "))
	}
	for _, via := range request.Via {
		if !matched[via] {
			return nil, blame.Usagef("--via %s names no foreign key that leads to a table with a shard key: "+
				"write TABLE.COLUMN or TABLE.CONSTRAINT", via)
		}
	}
	return plan, nil
}

func (p *Plan) addScript(shard string, steps []*step) error {
	if len(steps) == 0 {
		return nil
	}
	sql, err := render(steps)
	if err == nil && p.SQL != "" && p.SQL != sql {
		err = fmt.Errorf("shards %s and %s need different migrations: prepare one at a time, with --shard",
			p.Shards[0], shard)
	}
	p.SQL, p.Shards = sql, append(p.Shards, shard)
	return err
}
