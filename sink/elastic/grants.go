package elastic

import "fmt"

// Grants is the role that the pipeline's login needs, as Elasticsearch takes it.
func (t *Target) Grants() []string {
	const role = `PUT /_security/role/shardstream_%s ` +
		`{"indices": [{"names": ["%[1]s.*", "%[1]s-*"], "privileges": ["manage", "read", "write"]}]}`
	return []string{fmt.Sprintf(role, t.names)}
}
