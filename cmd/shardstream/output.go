package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/schollz/progressbar/v3"

	"github.com/shardstream/shardstream/internal/admin"
)

func printJSON(value any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// printable keeps stored text from acting on the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// table aligns rows under a heading.
type table struct{ writer *tabwriter.Writer }

func newTable(heading ...any) table {
	t := table{tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)}
	t.row(heading...)
	return t
}

func (t table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = printable(fmt.Sprint(cell))
	}
	fmt.Fprintln(t.writer, strings.Join(texts, "\t"))
}

func (t table) end() error { return t.writer.Flush() }

// showProgress draws a bar on a terminal. Elsewhere it prints a line now and then.
func showProgress() (progress admin.Progress, finish func()) {
	const steps = 1000
	if interactive() {
		bar := progressbar.NewOptions(steps, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetWidth(20),
			progressbar.OptionSetPredictTime(false), progressbar.OptionThrottle(100*time.Millisecond))
		return func(waitingFor string, done float64) {
			bar.Describe(fmt.Sprintf("%-50.50s", printable(waitingFor)))
			_ = bar.Set(min(steps-1, int(done*steps))) // a bar that cannot be drawn is no failure
		}, func() { _ = bar.Clear() }
	}
	last := time.Now()
	return func(waitingFor string, done float64) {
		if time.Since(last) > 5*time.Second {
			last = time.Now()
			if done > 0 {
				waitingFor += fmt.Sprintf(" (%.0f%%)", 100*done)
			}
			fmt.Fprintln(os.Stderr, printable(waitingFor))
		}
	}, func() {}
}
