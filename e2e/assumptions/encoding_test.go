package assumptions_test

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

// sampleText is text of one encoding.
type sampleText struct {
	encoding string
	// text converts to Unicode. unmapped is the hex of a character that does not, and is published as substitute.
	text, unmapped, substitute string
}

var win1252 = sampleText{"WIN1252", `é€\`, "81", "\U000F0081"}

// sql is the unmapped character.
func (s sampleText) sql() string {
	return fmt.Sprintf(`convert_from('\x%s', '%s')`, s.unmapped, s.encoding)
}

// insert adds five rows to a tenant. The first four have the unmapped character, each in another column.
func (s sampleText) insert(shard *rig.Database, tenant, prefix string) {
	shard.Exec(fmt.Sprintf(`
		INSERT INTO u SELECT %s, '%s' || id, '%[2]s' || email, note, secret, ARRAY[note, NULL], to_jsonb(note), 'all'
		FROM (SELECT %s AS bad) bad, LATERAL (VALUES
			('1', 'excluded', '%s', bad), ('2', 'captured', '%[4]s' || bad || '!', NULL),
			('3', 'key' || bad, '%[4]s', ''), (bad, 'identity', '%[4]s', ''), ('%[4]s', '%[4]s', '%[4]s', '')
		) v(id, email, note, secret)`, tenant, prefix, s.sql(), s.text))
}

func (s sampleText) addShard(r *rig.Rig) *rig.Database {
	shard := r.AddShard(nil, stacktest.Encoding(s.encoding))
	shard.Exec(`CREATE TABLE u (k text, id text, email text, note text, secret text, "` + s.text + `" text[],
		doc jsonb, kind char(4), PRIMARY KEY (k, id))`)
	return shard
}

func newEncodingRig(t *testing.T, tables string) *rig.Rig {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Servers: rig.Shards(0), Stores: 1, Schema: "SELECT", Tables: tables,
		Indexes: `{by_email: {table: u, columns: [email], include: [note]}, by_kind: {table: u, columns: [kind]}}`,
	})
	r.Set("api.scatter", "true")
	r.Set("audit", "{rows_per_second: 0}")
	return r
}

// requireFound looks up each row that insert added, in both modes.
func (s sampleText) requireFound(t *testing.T, api *rig.Process, prefix string) {
	t.Helper()
	for email, note := range map[string]string{
		"excluded": s.text, "captured": s.text + s.substitute + "!", "key" + s.substitute: s.text,
		"identity": s.text, s.text: s.text,
	} {
		for _, mode := range []string{"mode=index", "mode=scatter"} {
			answer := api.Lookup("by_email", prefix+email, mode, "rows=true")
			require.Equal(t, http.StatusOK, answer.Status, answer.Body)
			require.Len(t, answer.Matches, 1, "%s %q: %s", mode, email, answer.Body)
			match := answer.Matches[0]
			require.Equal(t, []any{note, note, []any{note, nil}},
				[]any{match.Include["note"], match.Row["note"], match.Row[s.text]})
		}
	}
}

// pagedIDs reads the ids of all rows, three at a time.
func pagedIDs(t *testing.T, api *rig.Process, mode string) (ids []any) {
	t.Helper()
	for cursor := ""; ; {
		answer := api.Lookup("by_kind", "all ", mode, "rows=true", "limit=3", "cursor="+url.QueryEscape(cursor))
		require.Equal(t, http.StatusOK, answer.Status, answer.Body)
		for _, match := range answer.Matches {
			ids = append(ids, match.Row["id"])
		}
		if answer.Next == "" {
			return ids
		}
		cursor = answer.Next
	}
}

func requireUnmappedCharacterStopsNoRow(t *testing.T, s sampleText) {
	r := newEncodingRig(t, `{u: {shard_key: k, exclude: [secret]}}`)
	s1 := s.addShard(r)
	s.insert(s1, "'1'", "loaded")
	api := r.Up()
	s.insert(s1, s.sql(), "streamed")
	s1.Exec(`ALTER TABLE u ADD "new` + s.text + `" int DEFAULT 1`)
	s1.Exec(`UPDATE u SET secret = secret || 'x'`)
	r.Wait()
	s.requireFound(t, api, "loaded")
	s.requireFound(t, api, "streamed")
	ids := pagedIDs(t, api, "mode=index")
	require.Len(t, ids, 10)
	require.Equal(t, ids, pagedIDs(t, api, "mode=scatter"))
	absent := api.Lookup("by_email", "😀", "mode=scatter")
	require.Empty(t, absent.Matches)
	require.NotContains(t, absent.Body, "unanswered")
	r.Must("verify")

	// The repair reads the rows again by key.
	r.Stores["g1"].Exec(`DELETE FROM `+r.EntriesTable("g1", "by_email")+` WHERE id LIKE '%' || $1 || '%'`,
		s.substitute)
	require.Equal(t, 1, r.Try("verify").Status)
	r.Must("verify", "--repair")
	require.Len(t, r.IndexEntries("by_email"), 10)

	s1.Exec(`DELETE FROM u WHERE id LIKE 'loaded%'`)
	r.Wait()
	require.Len(t, r.IndexEntries("by_email"), 5)
	require.NotContains(t, api.Log(), "22P05")
}

func TestAByteThatUnicodeLacksStopsNoRow(t *testing.T) {
	requireUnmappedCharacterStopsNoRow(t, win1252)
}
