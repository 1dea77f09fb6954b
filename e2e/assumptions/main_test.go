// Package assumptions_test breaks, on the real binary and servers, what the pipeline's answers rest on, as a DBA might:
// publications, catalogues, settings, and the data of stores and targets. Each answer must stay right or be refused.
package assumptions_test

import (
	"testing"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestMain(m *testing.M) { rig.Main(m, 2) }
