package pipeline

import (
	"cmp"
	"strings"

	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/clickhouse"
	"github.com/shardstream/shardstream/sink/elastic"
	"github.com/shardstream/shardstream/sink/managed"
)

// kinds is the registry of targets. To add a kind of target, add its line here. Opening its targets, its role in
// `run`, the help and completion of --target, and its name in `rebuild` all follow from this list.
// docs/code.md has the steps around it.
var kinds = []managed.Kind{
	store.Kind,
	elastic.Kind,
	clickhouse.Kind,
}

// KindNames lists the kinds of target, whether or not a configuration uses them.
func KindNames() []string {
	return lists.Map(kinds, func(kind managed.Kind) string { return kind.Name })
}

// KindOf names a target's kind, which is also the role that runs it: "gsi" for the target gsi.main.
func KindOf(target sink.Target) string {
	name, _, _ := strings.Cut(target.Name(), ".")
	return name
}

// TargetsNamed picks the target with this name, all targets of the kind with this name, or all targets for "".
func (p *Pipeline) TargetsNamed(name string) []managed.Target {
	return lists.Filter(p.Targets, func(target managed.Target) bool { return schema.Addresses(name, target.Name()) })
}

// openTargets also gives the targets that it has opened when it fails, for the caller to close.
func openTargets(cfg *config.Config, shards source.Shards) (targets []managed.Target, failed error) {
	for _, kind := range kinds {
		opened, err := kind.Open(cfg, shards)
		targets = append(targets, opened...)
		failed = cmp.Or(failed, err)
	}
	return targets, failed
}
