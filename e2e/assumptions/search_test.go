//go:build long

package assumptions_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

// searched is a pipeline with one table in search, and no audit to hide a fault.
type searched struct {
	*rig.Rig
	shard *rig.Database
}

func newSearched(t *testing.T, table string) searched {
	r := rig.New(t, rig.Options{
		Servers: rig.Shards(1), Stores: 1, Tables: `{notes: {shard_key: k}}`,
		Schema: `CREATE TABLE notes (k int, id int PRIMARY KEY, note text)`,
	})
	r.Set("audit", "{rows_per_second: 0}")
	r.WithSearch(nil, "{notes: "+table+"}")
	r.Shards["s1"].Exec(`INSERT INTO notes SELECT i % 7, i, 'first' FROM generate_series(1, 100) i`)
	return searched{r, r.Shards["s1"]}
}

// do sends a request as an administrator. NAME stands for the pipeline's name, and INDEX for the table's index.
func (s searched) do(method, path, body string) string {
	s.T.Helper()
	if strings.Contains(path+body, "INDEX") {
		index := strings.TrimSpace(s.do("GET", "/_cat/indices/NAME.notes.*?h=index", ""))
		path, body = strings.ReplaceAll(path, "INDEX", index), strings.ReplaceAll(body, "INDEX", index)
	}
	status, answer := s.AskSearch(method, strings.ReplaceAll(path, "NAME", s.Name),
		strings.ReplaceAll(body, "NAME", s.Name))
	require.Less(s.T, status, 300, "%s %s: %s", method, path, answer)
	return string(answer)
}

// change updates some rows and deletes one.
func (s searched) change() {
	s.shard.Exec(`UPDATE notes SET note = note || '+' WHERE id % 3 = 0;
		DELETE FROM notes WHERE id = (SELECT min(id) FROM notes)`)
}

// requireHealed does the harm while the process is frozen, so that status is sure to see it before it is mended.
func (s searched) requireHealed(process *rig.Process, what string, harm func()) {
	s.T.Helper()
	s.T.Log(what)
	process.Freeze()
	harm()
	outcome := s.Try("status")
	process.Thaw()
	require.Regexp(s.T, `search: .*(emptied, dropped or restored|missing|puts it back|no record)`,
		outcome.Output(), what)
	s.change()
	s.Wait()
	s.RequireRight()
}

func TestSearchIsReloadedWhateverAnAdministratorDeletes(t *testing.T) {
	t.Parallel()
	s := newSearched(t, "{}")
	process := s.Up()
	s.Must("rebuild", "search")
	for _, act := range []struct {
		what     string
		requests [][3]string
	}{
		{"delete by query", [][3]string{{"POST", "/NAME-notes/_delete_by_query", `{"query": {"match_all": {}}}`}}},
		{"remove the alias", [][3]string{{"DELETE", "/INDEX/_alias/NAME-notes", ""}}},
		{"remove every alias", [][3]string{{"DELETE", "/INDEX/_alias/*", ""}}},
		{"delete the index", [][3]string{{"DELETE", "/INDEX", ""}}},
		{"create it again", [][3]string{
			{"DELETE", "/INDEX", ""}, {"PUT", "/NAME.notes.v2", `{"aliases": {"NAME-notes": {}}}`},
		}},
		{"make the translog asynchronous", [][3]string{
			{"PUT", "/INDEX/_settings", `{"translog.durability": "async"}`},
		}},
		{"lower gc_deletes", [][3]string{{"PUT", "/INDEX/_settings", `{"gc_deletes": 0}`}}},
		{"delete the dead letters", [][3]string{{"DELETE", "/NAME.dead-letters", ""}}},
		{"delete the state", [][3]string{{"DELETE", "/NAME.state", ""}}},
		{"delete everything", [][3]string{{"DELETE", "/INDEX,NAME.state,NAME.dead-letters", ""}}},
		{"empty the state", [][3]string{
			{"POST", "/NAME.state/_refresh", ""},
			{"POST", "/NAME.state/_delete_by_query?conflicts=proceed", `{"query": {"match_all": {}}}`},
		}},
	} {
		s.requireHealed(process, act.what, func() {
			for _, request := range act.requests {
				s.do(request[0], request[1], request[2])
			}
		})
	}
	require.Len(t, strings.Fields(s.do("GET", "/_cat/indices/NAME.notes.*?h=index", "")), 1)
	s.Must("check")
}

func TestSearchIsReloadedAfterARestore(t *testing.T) {
	t.Parallel()
	s := newSearched(t, "{}")
	process := s.Up()
	s.do("PUT", "/_snapshot/NAME", `{"type": "fs", "settings": {"location": "NAME"}}`)
	defer s.do("DELETE", "/_snapshot/NAME", "")
	for name, indexes := range map[string]string{
		"data": "INDEX", "all": "INDEX,NAME.state,NAME.dead-letters", "state": "NAME.state",
	} {
		snapshot := "/_snapshot/NAME/" + name
		s.do("PUT", snapshot+"?wait_for_completion=true", `{"indices": "NAME.*", "include_global_state": false}`)
		s.change()
		s.Wait()
		restore := func() {
			s.do("POST", "/"+indexes+"/_close", "")
			s.do("POST", snapshot+"/_restore?wait_for_completion=true", `{"indices": "`+indexes+`"}`)
		}
		if name != "state" {
			s.requireHealed(process, "restore "+name, restore)
			continue
		}
		restore() // the documents are ahead of the checkpoints, which is no loss
		s.change()
		s.Wait()
		s.RequireRight()
	}
}

func TestSearchWriteThatOutlivesItsWriterAndItsTombstoneIsRefused(t *testing.T) {
	t.Parallel()
	s := newSearched(t, "{settings: {gc_deletes: 1s}}")
	upstream, err := url.Parse(s.Search.URL())
	require.NoError(t, err)
	var holding atomic.Bool
	held := make(chan string, 1)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if bytes.Contains(body, []byte("held back")) && holding.CompareAndSwap(true, false) {
			held <- string(body)
			<-r.Context().Done()
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		httputil.NewSingleHostReverseProxy(upstream).ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	s.Set("search.url", "%q", proxy.URL)
	writer := s.Up()

	holding.Store(true)
	s.shard.Exec(`INSERT INTO notes VALUES (1, 1000, 'held back')`)
	late := <-held
	s.shard.Exec(`DELETE FROM notes WHERE id = 1000`)
	writer.Kill()
	s.Start()
	s.Wait()
	// A later delete of another document shows when the server has forgotten this one.
	const probe = "/NAME-notes/_doc/probe?version_type=external&version="
	s.do("PUT", probe+"8", "{}")
	s.do("DELETE", probe+"9", "")
	rig.Until(t, "the tombstones have expired", func() bool {
		status, _ := s.AskSearch("PUT", strings.Replace(probe, "NAME", s.Name, 1)+"1", "{}")
		return status == http.StatusCreated
	})
	s.do("DELETE", probe+"2", "")

	status, answer := s.AskSearch("POST", "/_bulk", late)
	require.Equal(t, http.StatusOK, status)
	require.Contains(t, string(answer), `"errors":true`)
	s.Wait()
	s.RequireRight()
}
