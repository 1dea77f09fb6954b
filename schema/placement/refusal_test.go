package placement_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/schema/placement"
)

// driverError has what the errors of pgx and lib/pq have in common.
type driverError struct{ Code, Message, Detail string }

func (e *driverError) Error() string    { return "ERROR: " + e.Message }
func (e *driverError) SQLState() string { return e.Code }

func TestARefusalIsReadFromItsDetailOrElseFromItsMessage(t *testing.T) {
	const message = "NOT_OWNER: the key belongs to shard s2 as of epoch 5"
	for answer, want := range map[driverError]*placement.NotOwner{
		{"SS421", "reworded by a proxy", `{"owner":"s3","epoch":8}`}: {Owner: "s3", Epoch: 8},
		{"SS421", "no shard", `{"owner":null,"epoch":8}`}:            {Epoch: 8},
		{"SS421", message, ""}:                                       {Owner: "s2", Epoch: 5},
		{"SS421", "neither", "prose"}:                                nil,
		{"P0001", message, `{"owner":"s3","epoch":8}`}:               nil,
	} {
		refusal, found := placement.AsNotOwner(fmt.Errorf("insert: %w", &answer))
		require.Equal(t, want != nil, found, "%v", answer)
		if found {
			require.Equal(t, *want, refusal)
		}
	}
	_, found := placement.AsNotOwner(errors.New(message))
	require.False(t, found)
}
