package conflict

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// Report is the state of one shard's comparison with the others.
type Report struct {
	// Findings are the shard's stored findings. A collision may be in the reports of both of its shards.
	Findings []Finding `json:"findings"`
	// Scanning lists the tables with rows that have yet to be compared.
	Scanning []string `json:"scanning"`
	// Failing is why some rows have been waiting for over a minute, if they have.
	Failing string `json:"failing,omitempty"`
}

// ReadReport reads the report from the shard, so it works with no Worker running.
func ReadReport(ctx context.Context, cfg *config.Config, shard *source.Shard) (Report, error) {
	stored, err := readFindings(ctx, shard)
	report := Report{
		Findings: lists.Map(stored, func(r storedFinding) Finding { return r.finding(cfg, shard.Name) }),
		Scanning: []string{},
	}
	if err != nil {
		return report, err
	}
	err = shard.QueryRow(ctx, shard.Schema.SQL(`
		SELECT ARRAY(SELECT table_name FROM {schema}.scans WHERE wanted OR progress IS NOT NULL ORDER BY 1),
		       coalesce(max(error), '') FROM {schema}.notes WHERE noted_at < now() - interval '1 minute'`),
	).Scan(&report.Scanning, &report.Failing)
	return report, pg.IgnoreMissing(err)
}

// Merge drops each finding that has the same kind, table and shards as an earlier one.
func Merge(findings []Finding) []Finding {
	merged := []Finding{}
	for _, f := range findings {
		same := func(g Finding) bool {
			return f.Kind == g.Kind && f.Table == g.Table && f.Shard == g.Shard && f.Other == g.Other
		}
		if !slices.ContainsFunc(merged, same) {
			merged = append(merged, f)
		}
	}
	return merged
}
