// Package shapes_test checks, on the real binary and servers, that tables of every shape reach every target:
// local tables, nullable shard keys, one schema a tenant, and tables that come and go.
package shapes_test

import (
	"testing"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestMain(m *testing.M) { rig.Main(m, 2) }
