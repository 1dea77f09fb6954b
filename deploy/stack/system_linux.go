package stack

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"sync"
)

const (
	utf8Locale   = "C.UTF-8"
	chdbPlatform = "linux-%s-gnu"
)

// bootID tells apart start times, which count from boot.
var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(bytes.TrimSpace(id))
})

func inspectProcess(pid int) (processStatus, bool) {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	if err != nil {
		return processStatus{}, false
	}
	// The fields of proc(5) that follow the command name, which may hold spaces.
	const state, parent, threads, started = 0, 1, 17, 19
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	// A zombie with other threads left still holds its sockets and locks.
	if len(fields) <= started || (fields[state] == "Z" && fields[threads] == "1") {
		return processStatus{}, false
	}
	parentID, err := strconv.Atoi(fields[parent])
	return processStatus{
		process: process{PID: pid, Started: bootID() + "/" + fields[started]},
		parent:  parentID,
		stopped: fields[state] == "T",
	}, err == nil
}

func listProcesses() []processStatus {
	entries, _ := os.ReadDir("/proc")
	var all []processStatus
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if status, ok := inspectProcess(pid); ok {
				all = append(all, status)
			}
		}
	}
	return all
}
