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

func TestWritesToACopyWithTheFenceDownReachNeitherTheOwnerNorForLongTheIndex(t *testing.T) {
	t.Parallel()
	for _, ending := range [][]string{{"switch-writes", "finish"}, {"cancel"}} {
		t.Run(ending[0], func(t *testing.T) {
			w := newMoving(t, "", captured)
			api := w.up()
			w.Must(moveTenant2...)
			owned := w.dump("s1", "things")
			w.Shards["s2"].Exec(`ALTER TABLE things DISABLE TRIGGER USER;
				UPDATE things SET name = 'spoilt' WHERE id = 1; DELETE FROM things WHERE id = 2;
				INSERT INTO things VALUES (5, 2, 'stray'); ALTER TABLE things ENABLE TRIGGER USER`)
			require.NotEmpty(t, w.indexed(api, "spoilt"), "the writes were published")
			w.do(ending...)

			owner := w.route(2)
			require.Subset(t, w.dump(owner, "things"), owned[:2])
			require.Equal(t, []string{"moved " + owner, "deleted " + owner},
				w.indexed(api, "moved", "deleted", "spoilt", "stray"))
		})
	}
}
