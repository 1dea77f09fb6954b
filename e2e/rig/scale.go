package rig

import "os"

// Scale picks the size of a test: quick under `make test`, and full under `make chaos`.
func Scale[T any](quick, full T) T {
	if os.Getenv("SHARDSTREAM_TEST_FULL") != "" {
		return full
	}
	return quick
}
