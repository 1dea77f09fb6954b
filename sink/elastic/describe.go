package elastic

import (
	"context"
	"net/http"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
)

// description is what the server says of an index. Settings has dotted keys.
type description struct {
	Aliases  map[string]object
	Settings object
	Mappings object
}

func (d *description) has(alias string) bool { return d != nil && d.Aliases[alias] != nil }

// These are the parts of a description, as the ends of paths. Each asks only for what the pipeline looks at.
var (
	aliasesPart  = "/_alias?"
	mappingsPart = "/_mapping?filter_path=*.mappings._source,*.mappings._routing,*.mappings.enabled&"
	settingsPart = "/_settings/" + strings.Join(append(lists.Map(fixedRules, func(r rule) string { return r.key }),
		gcDeletes, searchPipeline, indexUUID, historyUUID), ",") + "?flat_settings=true&"
)

// maxNamedIndexes keeps a request's first line within the server's limit of 4 kB.
const maxNamedIndexes = 12

// describe reads parts of those of the indexes that exist, or of all if none is named. It may give other indexes too.
func (t *Target) describe(ctx context.Context, indexes []string, parts ...string) (map[string]*description, error) {
	found := map[string]*description{}
	for _, part := range parts {
		var answer map[string]*description
		named := t.names.all()
		switch {
		case 0 < len(indexes) && len(indexes) <= maxNamedIndexes:
			named = strings.Join(indexes, ",")
		case len(indexes) == 0 && part == aliasesPart:
			named += "," + t.names.allAliases() // whatever users find under these names, be it the pipeline's or not
		}
		path := "/" + named + part + "ignore_unavailable=true&expand_wildcards=all"
		if err := t.client.manage(ctx, http.MethodGet, path, nil, &answer); err != nil {
			return nil, err
		}
		for index, d := range answer {
			switch earlier := found[index]; {
			case earlier == nil:
				found[index] = d
			case part == aliasesPart:
				earlier.Aliases = d.Aliases
			case part == settingsPart:
				earlier.Settings = d.Settings
			default:
				earlier.Mappings = d.Mappings
			}
		}
	}
	return found, nil
}

// describeOne is describe for an index that must exist.
func (t *Target) describeOne(ctx context.Context, index string, parts ...string) (*description, error) {
	found, err := t.describe(ctx, []string{index}, parts...)
	if err == nil && found[index] == nil {
		err = &failure{status: http.StatusNotFound, cause: cause{Type: indexMissing, Reason: index}}
	}
	return found[index], err
}
