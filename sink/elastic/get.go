package elastic

import (
	"context"
	"encoding/json"
	"net/http"
)

type address struct {
	ID      string `json:"_id"`
	Routing string `json:"routing,omitempty"`
}

type fetched struct {
	hit
	Found   bool
	Version int64 `json:"_version"`
	Error   *cause
}

// get reads documents by id, which sees writes that no refresh has shown yet.
// It visits those that exist, and after a busy answer some of them again.
func (t *Target) get(ctx context.Context, index string, addresses []address, visit func(*fetched)) error {
	req := request{method: http.MethodPost, path: "/" + index + "/_mget", body: object{"docs": addresses}}
	return t.client.stream(ctx, req, func(d *json.Decoder) error {
		readDocument := func() error {
			var doc fetched
			if err := d.Decode(&doc); err != nil {
				return err
			}
			if doc.Error != nil {
				return documentFailure(*doc.Error)
			}
			if doc.Found {
				visit(&doc)
			}
			return nil
		}
		return unreadable(readObject(d, map[string]func() error{"docs": func() error { return readEach(d, readDocument) }}))
	})
}

// documentFailure supplies the status that the answer leaves out for one document.
func documentFailure(c cause) *failure {
	switch c.Type {
	case "no_shard_available_action_exception", "illegal_index_shard_state_exception",
		"circuit_breaking_exception", "rejected_execution_exception", "es_rejected_execution_exception":
		return &failure{status: http.StatusServiceUnavailable, cause: c}
	}
	return &failure{status: http.StatusFailedDependency, cause: c}
}
