// Package rows_test checks, on the real binary and servers, that rows reach every target
// through backfills, unusual values and changes of schema.
package rows_test

import (
	"testing"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestMain(m *testing.M) { rig.Main(m, 2) }
