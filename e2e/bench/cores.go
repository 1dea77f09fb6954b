package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
)

// ownCore is the core that isolate gives away.
const ownCore = "0"

// isolate gives a server a core of its own, as if it had its own machine, and keeps the benchmark's other processes
// off it. Otherwise a contender's use of that core's caches would count as the server's work. release undoes it.
func isolate(server account) (release func() error, _ error) {
	last := strconv.Itoa(runtime.NumCPU() - 1)
	release = func() error { return pin("0-"+last, os.Getpid()) }
	return release, errors.Join(pin("1-"+last, os.Getpid()), pin(ownCore, server.roots...))
}

// pin keeps some processes and their descendants, present and future, on a list of cores.
func pin(cores string, roots ...int) error {
	for i, pid := range readProcesses().family(roots...) {
		taskset := exec.Command("taskset", "--all-tasks", "--cpu-list", "--pid", cores, strconv.Itoa(pid))
		output, err := taskset.CombinedOutput()
		if err != nil && i < len(roots) { // a descendant may have ended
			return fmt.Errorf("taskset: %w: %s", err, output)
		}
	}
	return nil
}
