package config

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"

	"github.com/shardstream/shardstream/internal/selection"
)

// Fingerprint identifies the settings that setup acts on, which include no address or secret. Setup stores it, and a
// running process reloads its file once the stored one differs from its own. Its value for a file must never change.
//
// Load and Parse compute it once, because it covers a directory of any size. Any other Config has none.
func (c *Config) Fingerprint() string { return c.fingerprint }

func (c *Config) computeFingerprint() string {
	parts := []any{c.Name, c.ShardNames(), c.Placement, c.Tables, c.StoreNames(), c.ActiveStores(), c.GSI.Indexes}
	parts = c.patterns.appendTo(parts)
	if c.Search != nil {
		parts = c.Search.patterns.appendTo(append(parts, "search", c.Search.Tables))
	}
	if c.Analytics != nil {
		parts = c.Analytics.patterns.appendTo(append(parts, "analytics", c.Analytics.Tables))
	}
	if c.MaskKey != "" {
		parts = append(parts, selection.KeyID(c.MaskKey))
	}
	return fingerprint(parts)
}

// TablesFingerprint identifies the settings that decide which tables and columns are captured.
func (c *Config) TablesFingerprint() string { return fingerprint(c.patterns.appendTo([]any{c.Tables})) }

func fingerprint(parts []any) string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(parts) // all of it came from YAML that was checked
	return hex.EncodeToString(hash.Sum(nil)[:16])
}
