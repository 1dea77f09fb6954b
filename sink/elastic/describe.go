package elastic

import (
	"context"
	"net/http"
	"strings"
)

// description is what the server says of an index. Settings has dotted keys.
type description struct {
	Aliases  map[string]object
	Settings object
	Mappings object
}

// maxNamedIndexes keeps a request's first line within the server's limit of 4 kB.
const maxNamedIndexes = 12

// describe reads one part, such as "/_alias", of those of the indexes that exist. It may give other indexes too.
func (t *Target) describe(ctx context.Context, indexes []string, part string) (map[string]description, error) {
	named := t.names.all()
	if 0 < len(indexes) && len(indexes) <= maxNamedIndexes {
		named = strings.Join(indexes, ",")
	}
	var answer map[string]description
	path := "/" + named + part + "?ignore_unavailable=true&expand_wildcards=all"
	err := t.client.manage(ctx, http.MethodGet, path, nil, &answer)
	return answer, err
}
