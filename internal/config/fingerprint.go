package config

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
)

// Fingerprint covers what setup acts on, and no address or secret. A running process takes up
// a changed file once setup has recorded its fingerprint.
func (c *Config) Fingerprint() string {
	parts := []any{c.Name, c.ShardNames(), c.Placement, c.Tables, c.StoreNames(), c.ActiveStores(), c.GSI.Indexes}
	if c.Search != nil {
		parts = append(parts, "search", c.Search.Tables)
	}
	if c.Analytics != nil {
		parts = append(parts, "analytics", c.Analytics.Tables)
	}
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(parts) // all of it came from YAML that was checked
	return hex.EncodeToString(hash.Sum(nil)[:16])
}
