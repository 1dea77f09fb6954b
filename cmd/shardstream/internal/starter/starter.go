// Package starter writes the configuration that `init` prints.
//
// It reads the shards' catalogues and a bounded sample of their rows, and changes nothing. When in doubt it makes a
// table local, because that is correct whatever the shards hold. A shard key or a reference table needs evidence.
//
// Start with Write, in starter.go. It surveys the catalogues (survey.go), decides on an entry for each table
// (decide.go) and prints the entries (render.go).
package starter

import (
	"context"
	"errors"
	"fmt"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/config"
)

// Options are the arguments of `init`. An empty ShardKey is guessed, and an empty Store means the first shard.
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

// Write inspects the shards and gives a configuration for all their tables.
func Write(ctx context.Context, o Options) (File, error) {
	cfg, err := o.surveyConfig()
	if err != nil {
		return File{}, err
	}
	shards := &fleet{cfg: cfg}
	defer shards.close()
	if err := shards.open(); err != nil {
		return File{}, err
	}
	found, err := shards.survey(ctx)
	if err != nil {
		return File{}, err
	}
	d, err := decide(ctx, shards, found, o.ShardKey)
	if err != nil {
		return File{}, err
	}
	// A failed sample makes its table local. After an interrupt every sample fails, so the decision is worthless.
	if ctx.Err() != nil {
		return File{}, ctx.Err()
	}
	if len(d.indexes) == 0 && o.Search == "" && o.Analytics == "" {
		d.note("No table has a column to index, so the file has no target. It can still move tenants.")
	}
	file := o.render(d)
	uncapped, err := shards.uncappedNotes(ctx)
	file.Notes = append(file.Notes, uncapped...)
	return file, err
}

// surveyConfig captures every table as local, so that the shards describe them all. Parsing it checks the options.
func (o Options) surveyConfig() (*config.Config, error) {
	out := &writer{showPasswords: true}
	out.servers(o)
	out.line(`tables: {"*.*": {local: true}}`)
	out.targets(o, nil)
	cfg, err := config.Parse([]byte(out.text.String()), ".")
	if fault, ok := errors.AsType[*config.Error](err); ok {
		return nil, blame.Usage(fault.Problem)
	}
	return cfg, err
}

func shardName(i int) string { return fmt.Sprint("s", i+1) }
