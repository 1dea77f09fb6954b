package source

import (
	"context"

	"github.com/shardstream/shardstream/internal/lists"
)

// OriginalIdentitiesSQL returns the statements that give a copy of the shard's schema the replica identities which the
// pipeline found, in place of those that it set.
func (s *Shard) OriginalIdentitiesSQL(ctx context.Context) ([]string, error) {
	plans, _, err := s.planReleases(ctx, nil, nil)
	return lists.Map(lists.Filter(plans, identityPlan.alters), func(p identityPlan) string {
		return "ALTER TABLE IF EXISTS " + p.Name + " REPLICA IDENTITY " + p.chosen
	}), err
}
