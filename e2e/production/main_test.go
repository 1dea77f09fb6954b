// Package production_test runs the pipeline as it is deployed: secured, monitored and for a long time.
package production_test

import (
	"testing"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestMain(m *testing.M) { rig.Main(m, 3) }
