package elastic

import "fmt"

// Grants is the role that the pipeline's login needs, as Elasticsearch takes it.
func (t *Target) Grants() []string {
	return []string{fmt.Sprintf(`PUT /_security/role/shardstream_%s {"indices": [{"names": ["%[1]s.*", "%[1]s-*"], "privileges": ["manage", "read", "write"]}]}`, t.names)}
}
