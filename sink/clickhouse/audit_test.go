package clickhouse

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func TestARowWrittenByHandIsFoundEvictedAndCanBeRepaired(t *testing.T) {
	t.Parallel()
	f := newFixture(t, config.AnalyticsTable{}, shapeOf(t, col("id", typeOf("text")), col("n", id.Type)))
	changed, untouched := f.created(1, "it's:1", "1"), f.created(2, "2", "2")
	f.apply(changed, untouched)
	ask(t, "INSERT INTO "+f.storage()+` (id, n, _version) VALUES ('it\'s:1', 9, 1000000), ('added', 3, 0)`)

	auditor, err := f.Audit(t.Context(), f.view, []*schema.Table{f.shape})
	require.NoError(t, err)
	one, _ := auditor.Expect(f.shape, changed.After)
	two, _ := auditor.Expect(f.shape, untouched.After)
	var wrong []managed.Item
	require.NoError(t, auditor.Scan(t.Context(), func(item managed.Item) error {
		if item != one && item != two {
			wrong = append(wrong, item)
		}
		return nil
	}))
	require.Len(t, wrong, 2)
	require.NoError(t, auditor.Evict(t.Context(), wrong))
	f.apply(f.reread(3, "it's:1", "1"))
	f.requireAudited(changed, untouched)

	stop := errors.New("enough")
	require.ErrorIs(t, auditor.Scan(t.Context(), func(managed.Item) error { return stop }), stop)
}

func TestPagesCoverASortKeyWithNullsNaNsAndExpressions(t *testing.T) {
	t.Parallel()
	settings := config.AnalyticsTable{
		OrderBy: []string{"sqrt(n)", "lower(tag)", "toDate(at)"}, PartitionBy: "toYYYYMM(at)",
	}
	f := newFixture(t, settings,
		shapeOf(t, id, col("n", typeOf("int4")), col("tag", typeOf("text")), col("at", typeOf("timestamptz"))))
	var changes []*sink.Change
	for _, square := range []string{"2", "-1", null} {
		for _, rest := range [][2]string{{`It's \`, january}, {"", null}, {null, february}} {
			n := len(changes) + 1
			changes = append(changes, f.created(int64(n), fmt.Sprint(n), square, rest[0], rest[1]))
		}
	}
	f.apply(changes...)
	f.requireAudited(changes...)
	auditor, err := f.Audit(t.Context(), f.view, []*schema.Table{f.shape})
	require.NoError(t, err)
	sinktest.RequirePages(t, auditor, changes[0].Source)
}
