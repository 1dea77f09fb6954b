package pipeline

import "github.com/shardstream/shardstream/sink/managed"

// Register adds a line to the registry. Call it before any test runs.
func Register(kind managed.Kind) { kinds = append(kinds, kind) }
