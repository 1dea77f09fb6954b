package rig

import "github.com/shardstream/shardstream/deploy/stack/stacktest"

// Scale picks the size of a test: quick under `make test`, and full under `make chaos`.
func Scale[T any](quick, full T) T {
	if stacktest.FullSize() {
		return full
	}
	return quick
}

// MemoryBound adapts a bound on a process's memory, in bytes, to the way that the binary was built. The race detector
// keeps several bytes of its own for each byte that the program touches.
func MemoryBound(bytes int) int {
	const raceOverhead = 5
	if raceDetector {
		return raceOverhead * bytes
	}
	return bytes
}
