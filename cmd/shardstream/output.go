package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/schollz/progressbar/v3"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/lists"
)

// show prints a command's result: as JSON with --json, and otherwise by the given function.
func show[T any](a *app, result T, text func(printer, T)) error {
	if a.json {
		return printJSON(result)
	}
	return printText(result, text)
}

// printer writes text to standard output. It keeps the first error, which Flush gives.
type printer struct{ *bufio.Writer }

func printText[T any](result T, text func(printer, T)) error {
	out := printer{bufio.NewWriter(os.Stdout)}
	text(out, result)
	return out.Flush()
}

// line prints one line, whatever control characters its arguments have.
func (out printer) line(format string, args ...any) {
	fmt.Fprintln(out, printable(fmt.Sprintf(format, args...)))
}

func printJSON(value any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// sayUnless gives the error. If there is none, it prints that the command has succeeded, except with --json.
func (a *app) sayUnless(err error, success string) error {
	if err == nil && !a.json {
		fmt.Println(success)
	}
	return err
}

// failIf makes a command exit with status 1 for a problem that it has already printed.
func failIf(problem bool) error {
	if problem {
		return errReported
	}
	return nil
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

// table is rows of cells. The first row is the heading.
type (
	table []row
	row   []any
)

func (out printer) table(t table) {
	aligned := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, cells := range t {
		texts := lists.Map(cells, func(cell any) string { return printable(fmt.Sprint(cell)) })
		fmt.Fprintln(aligned, strings.Join(texts, "\t"))
	}
	_ = aligned.Flush() // out keeps the error
}

// follow is withProgress, and prints a message if the work succeeds.
func (a *app) follow(success string, work func(pipeline.Reporter) error) error {
	return a.sayUnless(withProgress(work), success)
}

// withProgress runs long work, and shows what it reports: as a bar on a terminal, and elsewhere as a line now and then.
func withProgress(work func(pipeline.Reporter) error) error {
	const steps = 1000
	if interactive() {
		bar := progressbar.NewOptions(steps, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetWidth(20),
			progressbar.OptionSetPredictTime(false), progressbar.OptionThrottle(100*time.Millisecond))
		defer bar.Clear()      //nolint:errcheck // a bar that cannot be drawn is no failure
		var drawing sync.Mutex // Set reads the bar and then adds to it, which is not atomic
		return work(func(doing string, done float64) {
			drawing.Lock()
			defer drawing.Unlock()
			bar.Describe(fmt.Sprintf("%-50.50s", printable(doing)))
			_ = bar.Set(min(steps-1, int(done*steps)))
		})
	}
	due := time.Tick(5 * time.Second)
	return work(func(doing string, done float64) {
		select {
		case <-due:
			if done > 0 {
				doing += fmt.Sprintf(" (%.0f%%)", 100*done)
			}
			fmt.Fprintln(os.Stderr, printable(doing))
		default:
		}
	})
}
