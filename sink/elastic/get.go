package elastic

import (
	"context"
	"encoding/json"
	"net/http"
)

type address struct {
	Index   string `json:"_index,omitempty"`
	ID      string `json:"_id"`
	Routing string `json:"routing,omitempty"`
}

// stored is a document as a search or a get returns it. T is the type of its source.
type stored[T any] struct {
	Index   string `json:"_index"`
	ID      string `json:"_id"`
	Routing string `json:"_routing"`
	Source  T      `json:"_source"`

	// Fields is set by a search that asks for these doc values.
	Fields struct {
		Partition []int   `json:"_shardstream.partition"`
		Version   []int64 `json:"_shardstream.version"`
	} `json:"fields"`

	// The rest is set by a get.
	Found   bool
	Version int64 `json:"_version"`
	Error   *cause
}

// hit is a document whose source is left as the server sent it.
type hit = stored[json.RawMessage]

// get reads documents by id. Unlike a search, that sees writes which no refresh has made visible yet.
// It visits the documents that exist. If the server is busy and the request is repeated, it visits some twice.
func get[T any](ctx context.Context, t *Target, index string, addresses []address, visit func(*stored[T])) error {
	req := request{method: http.MethodPost, path: "/" + index + "/_mget", body: object{"docs": addresses}}
	return t.client.call(ctx, req, answerFields{"docs": visitEach(func(doc *stored[T]) error {
		if doc.Error != nil {
			return documentFailure(*doc.Error)
		}
		if doc.Found {
			visit(doc)
		}
		return nil
	})})
}

// documentFailure makes a failure of one document's error in a multi-get. The server gives no status there, so this
// picks one that tells whether to retry.
func documentFailure(c cause) *failure {
	switch c.Type {
	case "no_shard_available_action_exception", "illegal_index_shard_state_exception",
		"circuit_breaking_exception", "rejected_execution_exception", "es_rejected_execution_exception":
		return &failure{status: http.StatusServiceUnavailable, cause: c}
	}
	return &failure{status: http.StatusFailedDependency, cause: c}
}
