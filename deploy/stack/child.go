package stack

import (
	"fmt"
	"os"
)

// Three of the stack's processes are Go code. They run as the current program
// started again with childFlag, so that nothing has to be compiled at run time.
const (
	childFlag = "--shardstream-stack-child"

	reaperRole        = "reaper"
	embeddedKafkaRole = "embedded-kafka"
	chdbRole          = "chdb"
)

// This is an init, and not a call for main to make, because a test binary that
// forgot the call would run its tests again in each child.
func init() {
	if len(os.Args) < 4 || os.Args[1] != childFlag {
		return
	}
	if err := runChild(os.Args[2], os.Args[3:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runChild(role string, args []string) error {
	switch role {
	case reaperRole:
		return reap(args[0])
	case embeddedKafkaRole:
		return serveEmbeddedKafka(args[0])
	case chdbRole:
		return serveChdb(args[0], args[1:])
	default:
		return fmt.Errorf("unknown role %q", role)
	}
}

func childCommand(role string, args ...string) ([]string, error) {
	self, err := os.Executable()
	return append([]string{self, childFlag, role}, args...), err
}
