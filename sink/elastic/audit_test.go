package elastic

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func TestDocumentsWrittenByHandAreFoundAndCanBeReplaced(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{Settings: object{"number_of_shards": 2}})
	intact := f.put("1", "1", "intact")
	f.write(intact, f.put("1", "2", "right"))
	must(t, "PUT", f.indexPath()+"/_doc/1:2?version=9000000&version_type=external",
		`{"tenant":1,"id":2,"note":"wrong"}`)
	must(t, "PUT", f.indexPath()+"/_doc/stray?routing=elsewhere", `{"note":"stray"}`)

	auditor, err := f.Audit(t.Context(), f.view, nil)
	require.NoError(t, err)
	right, _ := auditor.Expect(notes, intact.After)
	var wrong []managed.Item
	require.NoError(t, auditor.Scan(t.Context(), func(item managed.Item) error {
		if item != right {
			wrong = append(wrong, item)
		}
		return nil
	}))
	require.Len(t, wrong, 2)
	sinktest.RequirePages(t, auditor, intact.Source, "")
	require.NoError(t, auditor.Evict(t.Context(), wrong))

	restored := f.put("1", "2", "right")
	f.write(restored)
	f.expectAudited(intact, restored)
	f.expectFindings()
}

func TestDigestTellsMisfitsApartButNotNullFromAbsent(t *testing.T) {
	a := &auditor{target: &Target{}}
	digestOf := func(definitions []string, values ...string) uint64 {
		table := sinktest.Table("t", definitions...)
		item, _ := a.Expect(table, sinktest.Change(table, 0, nil, sinktest.Text(values...)).After)
		return item.Digest
	}
	columns := []string{"tenant int8", "id int8", "ratio float8"}
	require.Equal(t, digestOf(columns[:2], "1", "2"), digestOf(columns, "1", "2", sinktest.Null))
	require.NotEqual(t, digestOf(columns[:2], "1", "2"), digestOf(columns[:2], "2", "1"))
	require.NotEqual(t, digestOf(columns, "1", "2", "NaN"), digestOf(columns, "1", "2", "Infinity"))
}
