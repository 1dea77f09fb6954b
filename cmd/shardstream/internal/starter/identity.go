package starter

import (
	"context"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
)

// sampledCopies is how many of a table's copies are searched for large values.
const sampledCopies = 8

// chooseIdentities gives replica_identity: key to each table that FULL would harm. If the table lacks the index for
// that, it keeps the default, and a remark gives the DDL.
func (d *decision) chooseIdentities(ctx context.Context, f *fleet) error {
	entries := lists.Filter(d.entries, func(e *entry) bool { return e.kind != skip && e.table.capturable() })
	sampleEach(entries, func(e *entry) { e.whyKey = f.whyKey(ctx, e.table) })
	entries = lists.Filter(entries, func(e *entry) bool { return e.whyKey != "" })
	sharded := map[*table]config.Table{}
	for _, e := range entries {
		if e.shardKey != "" {
			sharded[e.table] = config.Table{ShardKey: e.shardKey, Exclude: e.secrets.leftOut}
		}
	}
	described, err := f.describeWith(ctx, sharded)
	for _, e := range entries {
		e.keyIdentity = true
		if t := described[e.table.name()]; t != nil && e.shardKey != "" && t.keyIndexFix() != "" {
			e.keyIdentity = false
			e.whyKey += ", so on each shard run " + t.keyIndexFix() + ", and give it replica_identity: key"
		}
	}
	return err
}

// whyKey says why a table should not have REPLICA IDENTITY FULL, or gives "".
func (f *fleet) whyKey(ctx context.Context, t *table) string {
	for _, c := range t.copies {
		if name := c.OtherPublication(); name != "" {
			return "publication " + name + " has it too"
		}
	}
	var total source.RowSize
	for i := 0; i < len(t.copies); i += (len(t.copies) + sampledCopies - 1) / sampledCopies {
		c := t.copies[i]
		if size, err := f.shards[c.shard].SampleRowSize(ctx, c.Shape); err == nil { // check tries again
			total = total.Add(size)
		}
	}
	if total.IsLarge() {
		return "it has large values"
	}
	return ""
}

// keyIndexFix gives the DDL that some copy needs before a key can be its replica identity, or "".
func (t *table) keyIndexFix() string {
	for _, c := range t.copies {
		if fix := c.KeyIndexFix(); fix != "" {
			return fix
		}
	}
	return ""
}
