//go:build long

package upgrade_test

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/schema/placement"
)

// awaitTodaysFence waits until the fence that the release made has been replaced, on the shard that refuses a merchant.
func (p *pipeline) awaitTodaysFence(shard string, merchant int, owner string) {
	p.T.Helper()
	db := p.Shards[shard]
	rig.Until(p.T, "the triggers are today's", func() bool {
		return rig.Value[bool](db, `SELECT bool_and(pg_get_triggerdef(oid) LIKE '%refuses_integer%') FROM pg_trigger
			WHERE tgname ~ '^~.*_(insert|update|delete)$'`)
	})
	_, err := db.Pool.Exec(p.T.Context(), "SELECT "+placement.OwnerCheckSchema(p.Name)+".require_owner($1)",
		fmt.Sprint("0", merchant))
	answer, refused := errors.AsType[*pgconn.PgError](err)
	require.True(p.T, refused && strings.HasPrefix(answer.Detail, `{"owner":"`+owner+`","epoch":`), "%#v", err)
}
