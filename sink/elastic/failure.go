package elastic

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/elastic/go-elasticsearch/v8/esapi"
)

const (
	indexMissing = "index_not_found_exception"
	indexExists  = "resource_already_exists_exception"
	// writeAliasMissing is the answer to a write whose alias is gone. The server tries to create an index of that name,
	// and cannot: see writeAlias.
	writeAliasMissing = "invalid_index_name_exception"
)

// safeReasons are the types of error whose reason never quotes a row.
var safeReasons = []string{"cluster_block_exception", "security_exception", indexMissing, writeAliasMissing}

// cause is an error as the server describes it. Its reason may quote a row's values.
type cause struct {
	Type     string `json:"type"`
	Reason   string `json:"reason"`
	CausedBy *cause `json:"caused_by"`
}

// chain lists the types of an error and its causes, each after a colon, with the reasons that may be shown.
func (c *cause) chain(showReason bool) (text string) {
	for ; c != nil && c.Type != ""; c = c.CausedBy {
		text += ": " + c.Type
		if showReason || slices.Contains(safeReasons, c.Type) {
			text += " (" + c.Reason + ")"
		}
	}
	return text
}

// failure is the server's error for a request, or for one item of a bulk request.
type failure struct {
	status int
	cause
	showReason bool
}

func readFailure(res *esapi.Response, sent esapi.Request) *failure {
	own, _ := sent.(request)
	var answer struct{ Error cause }
	// a proxy answers in any form; the status is enough
	_ = json.NewDecoder(io.LimitReader(res.Body, 1<<20)).Decode(&answer)
	return &failure{status: res.StatusCode, cause: answer.Error, showReason: own.showReason}
}

func (f *failure) Error() string {
	text := fmt.Sprintf("search server answered %d %s", f.status, http.StatusText(f.status)) + f.chain(f.showReason)
	switch {
	case f.Type == "cluster_block_exception":
		return text + ": lift the block, or free disk space if that caused it"
	case f.Type == indexMissing || f.Type == writeAliasMissing:
		return text +
			": an index is missing: a process with the search role makes it again, as `shardstream setup` does"
	case f.Type == "index_closed_exception":
		return text + ": open the pipeline's indexes again"
	case f.status == http.StatusUnauthorized:
		return text + ": check search.username and search.password, or search.api_key"
	case f.status == http.StatusForbidden:
		return text + ": grant the privileges that docs/search.md lists"
	}
	return text
}

func (f *failure) transient() bool {
	return f.status == http.StatusTooManyRequests || f.status >= http.StatusInternalServerError
}

// rejectsDocument tells whether the fault is in the document, so that sending it again would never help.
func (f *failure) rejectsDocument() bool {
	switch f.Type {
	case "mapper_parsing_exception", "document_parsing_exception", "strict_dynamic_mapping_exception",
		"mapper_exception":
		return true
	case "illegal_argument_exception": // also the type for a broken alias or ingest pipeline
		reason := strings.ToLower(f.Reason)
		return strings.Contains(reason, "field") || strings.HasPrefix(reason, "mapper [")
	}
	return false
}

var indexingBudget = regexp.MustCompile(`max_(?:coordinating|primary|coordinating_and_primary)_bytes=(\d+)`)

// tooLarge tells whether a request of this size can never succeed. Besides 413, that is a 429 for a request which is
// larger than all of the node's indexing memory.
func (f *failure) tooLarge(size int) bool {
	if match := indexingBudget.FindStringSubmatch(f.Reason); match != nil && f.status == http.StatusTooManyRequests {
		budget, err := strconv.Atoi(match[1])
		return err == nil && size > budget
	}
	return f.status == http.StatusRequestEntityTooLarge
}

func asFailure(err error) *failure {
	f, _ := errors.AsType[*failure](err)
	return f
}

func failedAs(err error, types ...string) bool {
	f := asFailure(err)
	return f != nil && slices.Contains(types, f.Type)
}

func failedWith(err error, status int) bool {
	f := asFailure(err)
	return f != nil && f.status == status
}

// scrubDecodeError replaces the text of a JSON error, which may quote the answer and so a row's values.
func scrubDecodeError(err error) error {
	_, syntax := errors.AsType[*json.SyntaxError](err)
	if _, mismatch := errors.AsType[*json.UnmarshalTypeError](err); syntax || mismatch {
		return errors.New("the answer is not one of Elasticsearch or OpenSearch: check search.url")
	}
	return fmt.Errorf("read the search server's answer: %w", err)
}

// shardReport is the "_shards" member of an answer. These are the shards of an index, and not of Postgres.
type shardReport struct {
	Failed   int
	Failures []struct{ Reason cause }
}

// err gives the first shard's cause. See request.showReason.
func (s shardReport) err(showReason bool) error {
	if s.Failed == 0 {
		return nil
	}
	text := fmt.Sprintf("%d shards of a search index failed", s.Failed)
	if len(s.Failures) > 0 {
		text += s.Failures[0].Reason.chain(showReason)
	}
	return errors.New(text + ": check the cluster's health")
}
