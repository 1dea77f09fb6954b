package rig

import (
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/retry"
)

// AllowReplica gives the owner the one grant that a shard needs to take part in a move.
func (d *Database) AllowReplica() {
	d.t.Helper()
	// All grants on a parameter are in one catalogue row, so this fails if another test is updating that row.
	require.NoError(d.t, retry.For(d.t.Context(), Timeout, func() error {
		return d.Server.Exec(d.t.Context(), "GRANT SET ON PARAMETER session_replication_role TO "+d.Role)
	}))
}
