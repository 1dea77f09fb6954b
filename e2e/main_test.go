// Package e2e_test drives the real binary, as its users do, on real servers.
package e2e_test

import (
	"testing"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
