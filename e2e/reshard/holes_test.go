//go:build long

package reshard_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestAHoleInTheFenceIsReportedAndMendedBetweenMoves(t *testing.T) {
	w := newShop(t)
	running := w.up()
	tenant := w.copyTenant()
	w.do("switch-reads", "switch-writes", "finish")
	s1 := w.Shards["s1"]
	rig.Until(t, "the fenced tables are recorded", func() bool {
		return rig.Value[bool](s1, `SELECT EXISTS (TABLE `+w.own("fenced")+`)`)
	})
	w.Must("check")
	running.Stop()

	for _, hole := range []struct{ sql, cause string }{
		{`ALTER TABLE merchants DISABLE TRIGGER USER`, "is dropped or disabled"},
		{`DROP FUNCTION ` + w.own("never_called") + ` CASCADE`, "is dropped or disabled"},
		{
			fmt.Sprintf(`CREATE OR REPLACE FUNCTION %s(key text) RETURNS boolean LANGUAGE sql AS 'SELECT true';
				CREATE OR REPLACE FUNCTION %s(key text) RETURNS boolean LANGUAGE sql AS 'SELECT false'`,
				w.own("require_owner"), w.own("owns")),
			"require_owner is missing or was replaced",
		},
	} {
		s1.Exec(hole.sql)
		require.Len(t, w.writers(tenant), 2, hole.sql)
		w.refused(hole.cause, "check")
		w.refused(hole.cause, "status")
		mender := w.Start("--roles", "reshard")
		rig.Until(t, "the fence is mended", func() bool { return w.Try("check").Status == 0 })
		require.Equal(t, []string{"s2"}, w.writers(tenant), hole.sql)
		mender.Stop()
	}
	w.Start()
	w.RequireRight()
}
