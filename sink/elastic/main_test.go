package elastic

import (
	"testing"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
)

func TestMain(m *testing.M) { stacktest.Main(m) }

func serverURL(t testing.TB) string { return stacktest.Search(t).URL() }
