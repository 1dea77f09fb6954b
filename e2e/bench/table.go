package main

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// report is one run of the program.
type report struct {
	Started time.Time   `json:"started"`
	Machine string      `json:"machine"`
	Runs    int         `json:"runs"`
	Scale   float64     `json:"scale"`
	Rows    []rowReport `json:"rows"`
}

type rowReport struct {
	Name    string  `json:"name"`
	Size    string  `json:"size,omitempty"`
	Seconds float64 `json:"seconds"`
	Lines   []line  `json:"lines,omitempty"`
	Error   string  `json:"error,omitempty"`
}

func describeMachine() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	_, model, _ := strings.Cut(string(info), "model name\t: ")
	model, _, _ = strings.Cut(model, "\n")
	return strings.TrimSpace(fmt.Sprintf("%d cores, %s %s", runtime.NumCPU(), runtime.GOARCH, model))
}

// The columns have fixed widths, so that rows printed as they finish make one table.
func printColumns(metric, ours, peer, theirs, ratio, target, met string) {
	text := fmt.Sprintf("  %-26s %-28s %-17s %-28s %7s  %-8s %s", metric, ours, peer, theirs, ratio, target, met)
	fmt.Println(strings.TrimRight(text, " "))
}

func (r *report) printHeading() {
	fmt.Printf("%s. Median (least–most) of %d runs, at scale %g.\n\n", r.Machine, r.Runs, r.Scale)
	printColumns("", "OURS", "PEER", "PEER'S", "RATIO", "TARGET", "MET")
}

func (r rowReport) print() {
	if r.Error != "" {
		fmt.Printf("%s: FAILED: %s\n", r.Name, r.Error)
		return
	}
	fmt.Printf("%s: %s (took %.0f s)\n", r.Name, r.Size, r.Seconds)
	for _, l := range r.Lines {
		var ratio, met string
		if l.Ratio > 0 {
			ratio = fmt.Sprintf("%.2f×", l.Ratio)
		}
		if l.Met != nil {
			met = map[bool]string{true: "yes", false: "NO"}[*l.Met]
		}
		printColumns(l.Metric, l.Ours.String(), l.Peer, l.Theirs.String(), ratio, l.Target, met)
	}
}

func (f *figure) String() string {
	if f == nil {
		return ""
	}
	return fmt.Sprintf("%s (%s–%s)", threeDigits(f.Median), threeDigits(f.Min), threeDigits(f.Max))
}

func threeDigits(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'e', 2, 64), 64)
	return humanize.Commaf(math.Round(rounded*1000) / 1000)
}

func count(n int) string { return humanize.Comma(int64(n)) }

func (r *report) writeJSON(path string) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(data, '\n'), 0o644)
}
