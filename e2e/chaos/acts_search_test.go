//go:build long

package chaos_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

const (
	everyDocument  = `{"match_all": {}}`
	deleteDocument = `{"delete": %s}`
)

var searchActs = []act{
	{"search: delete all documents of an index", onTargets, func(t *turn) {
		t.changeDocuments(t.Name+"."+t.table+".v*", everyDocument, deleteDocument)
	}},
	{"search: delete all documents through an alias", onTargets, func(t *turn) {
		t.changeDocuments(t.Alias(t.table), everyDocument, deleteDocument)
	}},
	{"search: delete all documents of all indexes", onTargets, func(t *turn) {
		t.changeDocuments(t.Name+".*", everyDocument, deleteDocument)
	}},
	{"search: restore all indexes from a snapshot", onTargets, func(t *turn) { t.restoreSearch(t.Name + ".*") }},
	{"search: restore an index from a snapshot", onTargets, func(t *turn) {
		t.restoreSearch(t.Name + "." + t.table + ".v*")
	}},
	tamperWithDocuments("tamper: remove search documents", deleteDocument),
	tamperWithDocuments("tamper: edit search documents", `{"update": %s}`+"\n"+`{"doc": {"n": 900}}`),
}

func tamperWithDocuments(name, action string) act {
	return act{name, onTargets, func(t *turn) {
		emails, _ := json.Marshal(t.tampered.pick("search"))
		t.changeDocuments(t.Alias("relics"), fmt.Sprintf(`{"terms": {"email.keyword": %s}}`, emails), action)
	}}
}

// changeDocuments sends a bulk action, in which %s names the document, for each hit of a query. That is what
// _delete_by_query and _update_by_query do, which the Elasticsearch of the tests lacks.
func (t *turn) changeDocuments(indexes, query, action string) {
	t.inSearch(http.MethodPost, "/"+indexes+"/_refresh", "")
	var found struct {
		Hits struct {
			Hits []struct {
				Index string `json:"_index"`
				ID    string `json:"_id"`
			}
		}
	}
	t.must(json.Unmarshal([]byte(t.inSearch(http.MethodPost, "/"+indexes+"/_search",
		`{"size": 10000, "_source": false, "query": `+query+`}`)), &found))
	var bulk strings.Builder
	for _, hit := range found.Hits.Hits {
		document, _ := json.Marshal(hit)
		fmt.Fprintf(&bulk, action+"\n", document)
	}
	if bulk.Len() > 0 {
		t.inSearch(http.MethodPost, "/_bulk?refresh=true", bulk.String())
	}
}

func (m *meddler) snapshotSearch(name string) {
	if len(m.copies) == 0 {
		m.inSearch(http.MethodPut, "/_snapshot/"+m.Name, `{"type": "fs", "settings": {"location": "`+m.Name+`"}}`)
	}
	m.inSearch(http.MethodPut, "/_snapshot/"+m.Name+"/"+name+"?wait_for_completion=true",
		`{"indices": "`+m.Name+`.*", "include_global_state": false}`)
}

// restoreSearch closes the indexes, as the server requires, and the restore opens them. It starts again if the pipeline
// has replaced one in between.
func (t *turn) restoreSearch(pattern string) {
	t.until("restore "+pattern, func() error {
		// Elasticsearch refuses to close by a pattern.
		names := strings.Fields(t.inSearch(http.MethodGet, "/_cat/indices/"+pattern+"?h=index", ""))
		if len(names) == 0 {
			return errors.New("the pipeline is replacing the index")
		}
		indexes := "/" + strings.Join(names, ",")
		t.inSearch(http.MethodPost, indexes+"/_close?ignore_unavailable=true", "")
		// An index that is newer than the snapshot stays closed.
		defer t.inSearch(http.MethodPost, indexes+"/_open?ignore_unavailable=true", "")
		restore := "/_snapshot/" + t.Name + "/" + t.earlier.name + "/_restore?wait_for_completion=true"
		_, err := send(http.MethodPost, t.search.URL()+restore, `{"indices": "`+pattern+`"}`)
		return err
	})
}

func (m *meddler) inSearch(method, path, body string) (answer string) {
	m.T.Helper()
	m.until(method+" "+path, func() (err error) {
		answer, err = send(method, m.search.URL()+path, body)
		return err
	})
	return answer
}
