//go:build long

package rows_test

import (
	"testing"

	"github.com/shardstream/shardstream/e2e/rig"
)

// A target that is behind gets a partition's last changes and its sweep in one batch.
func TestAPartitionIsSweptOfRowsThatCameInTheSameBatch(t *testing.T) {
	t.Parallel()
	p := newEvents(t).onEveryTarget()
	_, targets := p.upSeparately()
	targets.Stop()
	for _, retire := range []string{`DROP TABLE day1`, `TRUNCATE day2`, `ALTER TABLE events DETACH PARTITION day3`} {
		before := p.backfills(p.s1).Backfills
		p.s1.Exec(`UPDATE events SET size = size + 1 WHERE id < 10;
			INSERT INTO events SELECT tenant, id + 1000, at, email FROM events WHERE id < 10 ON CONFLICT DO NOTHING`)
		p.awaitHeartbeats(p.s1, 1)
		p.s1.Exec(retire)
		rig.Until(t, "the sweep is published", func() bool {
			return rig.Value[bool](p.s1, `SELECT count(*) > $1 AND count(*) = count(finished_at) FROM `+
				p.own("backfills"), before)
		})
	}
	p.Start("--roles", "gsi,search,analytics,api")
	p.RequireRight()
}
