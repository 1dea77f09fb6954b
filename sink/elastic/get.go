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

// get reads documents by id, which sees writes that no refresh has shown yet. It visits those that exist.
func (t *Target) get(ctx context.Context, index string, addresses []address, visit func(*fetched)) error {
	req := request{method: http.MethodPost, path: "/" + index + "/_mget", body: object{"docs": addresses}}
	return t.client.stream(ctx, req, func(d *json.Decoder) error {
		readDocument := func() error {
			var doc fetched
			if err := d.Decode(&doc); err != nil {
				return err
			}
			if doc.Error != nil {
				return &failure{status: http.StatusFailedDependency, cause: *doc.Error}
			}
			if doc.Found {
				visit(&doc)
			}
			return nil
		}
		return unreadable(readObject(d, map[string]func() error{"docs": func() error { return readEach(d, readDocument) }}))
	})
}
