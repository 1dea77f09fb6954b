// Package reshard_test moves tenants between real shards with the real binary.
package reshard_test

import (
	"testing"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestMain(m *testing.M) { rig.Main(m, 2) }
