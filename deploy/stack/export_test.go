package stack

import (
	"context"
	"os"
)

// ProcessExists does not count zombies, as signal 0 would.
func ProcessExists(pid int) bool {
	_, ok := inspectProcess(pid)
	return ok
}

// HasApacheKafka reports whether StartKafka would not use the embedded broker.
func HasApacheKafka(ctx context.Context) bool {
	if choice := os.Getenv("SHARDSTREAM_KAFKA"); choice != "" {
		return choice == "real"
	}
	_, err := installKafka(ctx)
	return err == nil
}
