package stack_test

import (
	"os"
	"testing"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
)

func TestMain(m *testing.M) {
	if os.Getenv(ownerEnv) != "" {
		ownFrozenServer()
	}
	stacktest.Main(m)
}
