package config

// IsTenantSchema tells whether a schema of this name would be a tenant's, under any entry.
func (c *Config) IsTenantSchema(name string) bool {
	holds := func(t Table) bool { return t.Schemas != "" && t.InSchema(name) }
	for _, table := range c.Tables {
		if holds(table) {
			return true
		}
	}
	for _, p := range c.patterns {
		if holds(p.Entry) {
			return true
		}
	}
	return false
}
