package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/shardstream/shardstream/deploy/stack"
)

// ours is the name of the contender that is measured against the others.
const ours = "ours"

// errSkipped marks a row that this machine or this user cannot run.
var errSkipped = errors.New("skipped")

// bench holds the servers that rows share. Each starts when a row first needs it.
type bench struct {
	options
	stack    *stack.Stack
	dir      string
	kafka    *stack.Kafka
	postgres map[string]*stack.Postgres
	connect  *debezium

	row      string
	releases []func(context.Context)
	names    int
}

func newBench(ctx context.Context, o options) (b *bench, err error) {
	if _, err := os.Stat("/proc/self/stat"); err != nil {
		return nil, errors.New("CPU and memory are read from /proc: run it on Linux")
	}
	if _, err := os.Stat(o.binary); err != nil {
		return nil, fmt.Errorf("%w: run make build", err)
	}
	if o.profiles != "" {
		if err := os.MkdirAll(o.profiles, 0o755); err != nil {
			return nil, err
		}
	}
	b = &bench{options: o, postgres: map[string]*stack.Postgres{}}
	if b.stack, err = stack.Temporary(); err != nil {
		return nil, err
	}
	b.dir = filepath.Join(b.stack.Dir(), "files")
	if err = os.Mkdir(b.dir, 0o700); err == nil {
		err = b.startKafka(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, b.close())
	}
	return b, nil
}

func (b *bench) close() error { return b.stack.Close() }

func (b *bench) measure(ctx context.Context, r row) rowReport {
	b.row = r.name
	started, release := time.Now(), b.scope()
	measured, err := r.measure(ctx, b)
	release()
	if errors.Is(err, errSkipped) {
		return rowReport{Name: r.name, Size: err.Error()}
	}
	if err != nil {
		return rowReport{Name: r.name, Error: err.Error()}
	}
	return rowReport{Name: r.name, Size: measured.size, Seconds: time.Since(started).Seconds(), Lines: measured.lines()}
}

// later registers a cleanup for the end of the present run, or of the row if no run is under way.
// A cleanup returns no error, because whatever it fails to remove is deleted with the stack.
func (b *bench) later(release func(context.Context)) { b.releases = append(b.releases, release) }

func (b *bench) scope() (end func()) {
	outer := len(b.releases)
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		for _, release := range slices.Backward(b.releases[outer:]) {
			release(ctx)
		}
		b.releases = b.releases[:outer]
	}
}

// scoped gives each run of a contender its own scope and time limit.
func (b *bench) scoped(c contender) contender {
	return contender{c.name, func(ctx context.Context, round int) (sample, error) {
		defer b.scope()()
		ctx, cancel := context.WithTimeout(ctx, b.timeout())
		defer cancel()
		measured, err := c.run(ctx, round)
		if b.verbose {
			fmt.Fprintf(os.Stderr, "%s %s, %s:", time.Now().Format(time.TimeOnly), b.row, c.name)
			for _, r := range measured {
				fmt.Fprintf(os.Stderr, " %s %s;", threeDigits(r.value), r.metric)
			}
			fmt.Fprintln(os.Stderr)
		}
		return measured, err
	}}
}

// compare runs a row's contenders, of which the first is ours.
func (b *bench) compare(ctx context.Context, size string, contenders []contender, goals ...goal) (outcome, error) {
	for i, c := range contenders {
		contenders[i] = b.scoped(c)
	}
	all, err := interleave(ctx, b.runs, contenders)
	return outcome{size, all, goals}, err
}

// warmUp makes a run that does not count.
func (b *bench) warmUp(ctx context.Context, c contender) error {
	c.name += " (warm-up)"
	_, err := interleave(ctx, 1, []contender{b.scoped(c)})
	return err
}

// sized scales a number of rows to whole thousands.
func (b *bench) sized(rows int) int { return max(1, int(float64(rows)*b.scale/1000)) * 1000 }

// lasting scales a duration, to no less than a second.
func (b *bench) lasting(d time.Duration) time.Duration {
	return max(time.Second, time.Duration(float64(d)*b.scale))
}

// timeout bounds each run and each wait.
func (b *bench) timeout() time.Duration { return max(4*time.Minute, b.lasting(4*time.Minute)) }

// newName is for a pipeline, a slot, a database or a file.
func (b *bench) newName(prefix string) string {
	b.names++
	return fmt.Sprint(prefix, b.names)
}
