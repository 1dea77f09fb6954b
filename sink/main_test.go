package sink_test

import (
	"testing"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
)

func TestMain(m *testing.M) { stacktest.Main(m) }
