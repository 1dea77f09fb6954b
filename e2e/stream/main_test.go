// Package stream_test puts the stream under faults: of Kafka, of the shards, and of the pipeline's own processes.
package stream_test

import (
	"testing"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestMain(m *testing.M) { rig.Main(m, 4) }
