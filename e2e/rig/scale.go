package rig

import "github.com/shardstream/shardstream/deploy/stack/stacktest"

// Scale picks the size of a test: quick under `make test`, and full under `make chaos`.
func Scale[T any](quick, full T) T {
	if stacktest.FullSize() {
		return full
	}
	return quick
}
