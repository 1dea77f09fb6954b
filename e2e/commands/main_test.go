// Package commands_test runs the commands as an operator would.
package commands_test

import (
	"testing"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestMain(m *testing.M) { rig.Main(m, 2) }
