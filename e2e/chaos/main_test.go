//go:build long

// Package chaos_test runs random writes against random faults.
package chaos_test

import (
	"testing"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestMain(m *testing.M) { rig.Main(m, 2) }
