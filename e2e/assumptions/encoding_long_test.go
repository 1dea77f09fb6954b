//go:build long

package assumptions_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

var eucJP = sampleText{"EUC_JP", "日ｱ丂", "f5a1", "\U000F00F5\U000F00A1"}

// lossySQL is the second of two codes that EUC_JP has for ≒.
const lossySQL = `convert_from('\xadf0', 'EUC_JP')`

func TestACharacterOfSeveralBytesThatUnicodeLacksStopsNoRow(t *testing.T) {
	requireUnmappedCharacterStopsNoRow(t, eucJP)
}

func TestTheAuditMendsRowsWithBytesThatUnicodeLacks(t *testing.T) {
	r := newEncodingRig(t, `{u: {shard_key: k}}`)
	r.Set("audit", "{rows_per_second: 1000000}")
	r.WithSearch(nil, `{u: {}}`)
	r.WithAnalytics(nil, `{u: {}}`)
	s1, s2 := win1252.addShard(r), win1252.addShard(r)
	win1252.insert(s1, "'1'", "loaded")
	api := r.Up()
	win1252.insert(s2, win1252.sql(), "streamed")
	r.Wait()
	r.Must("verify")
	r.Stores["g1"].Exec(`DELETE FROM `+r.EntriesTable("g1", "by_email")+` WHERE id LIKE '%' || $1`,
		win1252.substitute)
	rig.Until(t, "the audit has mended the index", func() bool { return len(r.IndexEntries("by_email")) == 10 })
	win1252.requireFound(t, api, "loaded")
	win1252.requireFound(t, api, "streamed")

	// One shard's delete has the other publish its row with the same identity again.
	win1252.insert(s1, win1252.sql(), "streamed")
	r.Wait()
	s1.Exec(`DELETE FROM u WHERE id LIKE 'streamed%'`)
	rig.Until(t, "the targets equal the shards", func() bool { return r.Try("verify").Status == 0 })
	win1252.requireFound(t, api, "streamed")
	require.NotContains(t, api.Log(), "22P05")
}

func TestANameThatUnicodeLacksIsRefusedWithItsFix(t *testing.T) {
	r := newEncodingRig(t, `{u: {shard_key: k}}`)
	win1252.addShard(r).Exec(`DO $$ BEGIN EXECUTE format('ALTER TABLE u ADD %I int', ` + win1252.sql() + `); END $$`)
	outcome := r.Try("check")
	require.Equal(t, 1, outcome.Status)
	require.Contains(t, outcome.Output(), "rename the schema, table, column")
}

// newMoveRig has two shards, and every tenant on s1.
func newMoveRig(t *testing.T, s sampleText, destination string) (r *rig.Rig, s1, s2 *rig.Database) {
	r = newEncodingRig(t, `{u: {shard_key: k}}`)
	r.Set("placement", "{ring: {shards: [s1]}}")
	s1 = s.addShard(r)
	s.encoding = destination
	s2 = s.addShard(r)
	s1.AllowReplica()
	s2.AllowReplica()
	return r, s1, s2
}

func storedBytes(shard *rig.Database) string {
	return rig.Value[string](shard, `SELECT coalesce(string_agg(encode(convert_to(u::text, 'SQL_ASCII'), 'hex'), ' '
		ORDER BY id), '') FROM u WHERE k = '2'`)
}

func TestAMoveCarriesBytesThatUnicodeLacks(t *testing.T) {
	t.Parallel()
	for _, s := range []sampleText{win1252, eucJP} {
		t.Run(s.encoding, func(t *testing.T) {
			r, s1, s2 := newMoveRig(t, s, s.encoding)
			s.insert(s1, "'2'", "loaded")
			api := r.Up()
			var before string
			moveTenant2(r, func() {
				s.insert(s1, "'2'", "streamed")
				s.insert(s1, "'2'", "deleted")
				s.insert(s1, s.sql(), "stays") // the fence has to place this key
				r.Wait()
				s1.Exec(`DELETE FROM u WHERE id LIKE 'deleted%'; UPDATE u SET secret = secret || '\101'`)
				before = storedBytes(s1)
			})
			require.Equal(t, before, storedBytes(s2))
			require.Empty(t, storedBytes(s1))
			r.Must("backfill", "--table", "u")
			r.Wait()
			for _, prefix := range []string{"loaded", "streamed", "stays"} {
				s.requireFound(t, api, prefix)
			}
			r.Must("verify")
		})
	}
}

func TestAMoveThatWouldChangeBytesIsRefused(t *testing.T) {
	t.Parallel()
	const lacks, twoCodes = "that the encoding of shard s2 lacks", "with two codes in EUC_JP"
	for name, c := range map[string]struct {
		sampleText
		destination, value, refusal string
		streamed                    bool
	}{
		"to UTF8":        {win1252, "UTF8", win1252.sql(), lacks, false},
		"to WIN1250":     {win1252, "WIN1250", win1252.sql(), lacks, true},
		"lossy copied":   {eucJP, "EUC_JP", lossySQL, twoCodes, false},
		"lossy streamed": {eucJP, "EUC_JP", lossySQL, twoCodes, true},
	} {
		t.Run(name, func(t *testing.T) {
			r, s1, s2 := newMoveRig(t, c.sampleText, c.destination)
			r.Up()
			start := []string{"reshard", "start", "--key", "2", "--to", "s2"}
			if c.streamed {
				r.Must(append(start, "--wait")...)
			}
			s1.Exec(`INSERT INTO u (k, id, email, note) VALUES ('2', '1', 'a', ` + c.value + `)`)
			if !c.streamed {
				r.Wait()
				r.Must(start...)
			}
			rig.Until(t, "the move says why it cannot go on", func() bool {
				return strings.Contains(r.Try("reshard", "status").Output(), c.refusal)
			})
			require.NotZero(t, r.Try("reshard", "switch-writes", "--timeout", "2s").Status)
			require.Empty(t, storedBytes(s2))
			r.Must("reshard", "cancel")
			s1.Exec(`UPDATE u SET note = 'plain'`)
			moveTenant2(r, func() {})
			require.NotEmpty(t, storedBytes(s2))
		})
	}
}
