package rig

import (
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/retry"
)

// AllowReplica gives the owner the one grant that a shard needs to take part in a move.
func (d *Database) AllowReplica() {
	d.t.Helper()
	// The server has one row for the parameter, and two tests cannot update it at once.
	require.NoError(d.t, retry.For(d.t.Context(), Patience, func() error {
		return d.Server.Exec(d.t.Context(), "GRANT SET ON PARAMETER session_replication_role TO "+d.Role)
	}))
}
