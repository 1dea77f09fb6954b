// Package starter writes the configuration that `init` prints.
//
// It reads the shards' catalogues and a bounded sample of their rows, and changes nothing. Every decision falls back
// to a local table, because that is right whatever the shards hold: a shard key or a reference table needs evidence.
package starter

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/shardstream/shardstream/internal/config"
)

// Options are what `init` is told. ShardKey is guessed if it is empty, and Store is the first shard.
// Search and Analytics are the URLs of those targets, if they are wanted.
type Options struct {
	Name, ShardKey, Store string
	Search, Analytics     string
	Shards, Brokers       []string
}

// File is a configuration, with what its reader should know before using it.
type File struct {
	Text  string
	Notes []string
}

// OptionError is a fault in the Options.
type OptionError string

func (e OptionError) Error() string { return string(e) }

// Write inspects the shards and gives a configuration for all their tables.
func Write(ctx context.Context, o Options) (File, error) {
	cfg, err := o.surveyConfig()
	if err != nil {
		return File{}, err
	}
	shards, err := openFleet(cfg, len(o.Shards))
	if err != nil {
		return File{}, err
	}
	defer shards.close()
	found, err := shards.survey(ctx)
	if err != nil {
		return File{}, err
	}
	d, err := decide(ctx, shards, found, o.ShardKey)
	if err != nil {
		return File{}, err
	}
	// A sample that fails makes its table local, which must not pass for a result after an interrupt.
	if ctx.Err() != nil {
		return File{}, ctx.Err()
	}
	if len(d.indexes) == 0 && o.Search == "" && o.Analytics == "" {
		return File{}, OptionError("no table has a column to index: add --search or --analytics")
	}
	return o.render(d), nil
}

// surveyConfig captures every table as local, so that the shards describe them all. Parsing it checks the options.
func (o Options) surveyConfig() (*config.Config, error) {
	if o.Search == "" {
		o.Search = "http://unused.invalid" // a configuration needs a target, and init connects to none
	}
	out := &writer{showPasswords: true}
	out.servers(o)
	out.line(`tables: {"*.*": {local: true}}`)
	out.targets(o, nil)
	cfg, err := config.Parse([]byte(out.text.String()), ".")
	if fault, ok := errors.AsType[*config.Error](err); ok {
		return nil, OptionError(fault.Problem)
	}
	return cfg, err
}

func shardName(i int) string { return fmt.Sprint("s", i+1) }

// some joins the first few of a list.
func some(names []string) string {
	const few = 4
	if len(names) > few+1 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
	}
	return strings.Join(names, ", ")
}

func filter[T any](all []T, keep func(T) bool) (kept []T) {
	for _, item := range all {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
