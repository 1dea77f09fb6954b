package main

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// The metrics of cost.
const (
	ownCPU      = "CPU-s per million"
	peakMemory  = "peak MB"
	postgresCPU = "Postgres CPU-s per million"
	kafkaCPU    = "Kafka CPU-s per million"
)

// clockTick is the unit of times in /proc, which is the same on every Linux.
const clockTick = 10 * time.Millisecond

// processTable is every process at one moment.
type processTable struct {
	children map[int][]int
	// cpu includes that of children that have ended.
	cpu map[int]time.Duration
}

func readProcesses() processTable {
	t := processTable{map[int][]int{}, map[int]time.Duration{}}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, err := os.ReadFile("/proc/" + entry.Name() + "/stat")
		if err != nil {
			return readProcesses() // it has just ended, and its time has gone to a parent that may have been read
		}
		// The fields of proc(5) that follow the command name.
		const parentField, firstTime, lastTime = 1, 11, 14
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		parent, _ := strconv.Atoi(fields[parentField])
		t.children[parent] = append(t.children[parent], pid)
		for _, field := range fields[firstTime : lastTime+1] {
			ticks, _ := strconv.Atoi(field)
			t.cpu[pid] += time.Duration(ticks) * clockTick
		}
	}
	return t
}

// family is some processes and their descendants, parents first.
func (t processTable) family(roots ...int) []int {
	pids := append([]int(nil), roots...)
	for i := 0; i < len(pids); i++ {
		pids = append(pids, t.children[pids[i]]...)
	}
	return pids
}

func (t processTable) familyCPU(roots ...int) (total time.Duration) {
	for _, pid := range t.family(roots...) {
		total += t.cpu[pid]
	}
	return total
}

// account is the processes whose CPU is reported under one metric.
type account struct {
	metric string
	roots  []int
}

// meter counts time and CPU from when it was started.
type meter struct {
	accounts []account
	started  time.Time
	before   processTable
}

func startMeter(accounts ...account) *meter {
	return &meter{accounts: accounts, started: time.Now(), before: readProcesses()}
}

// spent is what a meter counted.
type spent struct {
	elapsed time.Duration
	cpu     sample
}

func (m *meter) read() spent {
	s := spent{elapsed: time.Since(m.started)}
	after := readProcesses()
	for _, a := range m.accounts {
		s.cpu = append(s.cpu, reading{
			a.metric, (after.familyCPU(a.roots...) - m.before.familyCPU(a.roots...)).Seconds(),
		})
	}
	return s
}

// costs gives each account's CPU for a million items.
func (s spent) costs(items int) (costs sample) {
	for _, r := range s.cpu {
		costs = append(costs, reading{r.metric, r.value * 1e6 / float64(items)})
	}
	return costs
}

// throughput gives the rate under a metric, and then the costs.
func (s spent) throughput(metric string, items int) sample {
	return append(sample{{metric, float64(items) / s.elapsed.Seconds()}}, s.costs(items)...)
}

// withPeak adds the most that a running process has had resident.
func withPeak(measured sample, pid int) (sample, error) {
	peak, err := memoryMB(pid, "VmHWM:")
	return append(measured, reading{peakMemory, peak}), err
}

// memoryMB reads a line of a process's status.
func memoryMB(pid int, field string) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, value, _ := strings.Cut(string(status), field)
	var kilobytes float64
	if _, err := fmt.Sscan(value, &kilobytes); err != nil {
		return 0, fmt.Errorf("read the memory of process %d: %w", pid, err)
	}
	return kilobytes * 1024 / 1e6, nil
}

// forgetPeak lowers a process's peak to what it has resident now.
func forgetPeak(pid int) error {
	return os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte("5"), 0)
}
