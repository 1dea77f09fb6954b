package elastic

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/shardstream/shardstream/internal/precondition"
)

const (
	expungeThreshold = "index.merge.policy.expunge_deletes_allowed"
	leasePeriod      = "index.soft_deletes.retention_lease.period"
	gcDeletes        = "index.gc_deletes"
	replicationType  = "index.replication.type"
	searchPipeline   = "index.search.default_pipeline"
	noPipeline       = "_none"

	verbatim = "documents must be stored as they are sent, or they could not be verified"
	erasure  = "deleted values would outlive the erasure deadline"

	// The server remembers a deleted document's version for gc_deletes. That has to cover the time from when it
	// resolves a write's alias until it applies the write. See fencingAliases.
	defaultTombstoneLife, leastTombstoneLife = "60s", "1s"
)

// rule is an index setting that a guarantee rests on. The same rules judge the configuration, a new index, to which
// templates may have added settings, and a live one.
type rule struct {
	key string
	// safe is the value that it must have, and unset is the server's default if that is another.
	safe, unset string
	why         string
	// breaks is nil for a setting that does no harm if the cluster insists on it.
	breaks *precondition.Precondition
}

var fixedRules = []rule{
	{"index.translog.durability", "request", "", "a crash would lose rows that the checkpoints cover",
		precondition.SearchRows},
	{"index.default_pipeline", noPipeline, "", verbatim, precondition.SearchRows},
	{"index.final_pipeline", noPipeline, "", verbatim, precondition.SearchRows},
	{expungeThreshold, "0", "10", erasure, precondition.SearchSettings},
	{leasePeriod, "1h", "12h", erasure, precondition.SearchSettings},
	{"index.soft_deletes.retention.operations", "0", "", erasure, precondition.SearchSettings},
	{"index.hidden", "false", "", "refreshes and erasure would pass the index over", precondition.SearchSettings},
	{"index.mode", "standard", "", verbatim, precondition.SearchDefinition},
	{"index.mapping.source.mode", "stored", "", verbatim, precondition.SearchDefinition},
	{"index.derived_source.enabled", "false", "", verbatim, precondition.SearchDefinition},
	{"index.append_only.enabled", "false", "", "rows could not be updated or deleted", precondition.SearchDefinition},
	// Sweeps and verify read only primaries, so the rows stay right.
	{replicationType, "DOCUMENT", "", "replicas would still lag when `shardstream wait` returns", nil},
}

// brokenRules gives the rules that these flat settings break. gc_deletes must be at least tombstoneLife.
func brokenRules(settings object, tombstoneLife string) (broken []rule) {
	for _, r := range fixedRules {
		if !strings.EqualFold(r.value(settings), r.safe) {
			broken = append(broken, r)
		}
	}
	r := rule{gcDeletes, tombstoneLife, defaultTombstoneLife, "a delayed write could bring back a deleted row",
		precondition.SearchSettings}
	if parseTime(r.value(settings)) < parseTime(tombstoneLife) {
		broken = append(broken, r)
	}
	return broken
}

func (r rule) value(settings object) string {
	if value := settings[r.key]; value != nil {
		return fmt.Sprint(value)
	}
	return cmp.Or(r.unset, r.safe)
}

// safeSettings has the safe value of each rule.
func safeSettings(rules []rule) object {
	settings := object{}
	for _, r := range rules {
		settings[r.key] = r.safe
	}
	return settings
}

var (
	timeValue = regexp.MustCompile(`^(\d+)\s*([a-z]+)$`)
	timeUnits = map[string]time.Duration{
		"nanos": time.Nanosecond, "micros": time.Microsecond, "ms": time.Millisecond,
		"s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour,
	}
)

// parseTime reads a time as the server writes it, in seconds. It gives 0 for anything else, such as -1.
func parseTime(text string) float64 {
	match := timeValue.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if match == nil {
		return 0
	}
	count, _ := strconv.ParseFloat(match[1], 64) // digits fail only by being infinite
	return min(count, 1e18) * float64(timeUnits[match[2]]) / float64(time.Second)
}

// tombstoneLife is the gc_deletes that the view's index must have.
func (s *spec) tombstoneLife() string {
	if configured := fmt.Sprint(s.Settings[gcDeletes]); parseTime(configured) >= parseTime(leastTombstoneLife) {
		return configured
	}
	return defaultTombstoneLife
}

// erasureSettings make an expunge rewrite every segment that has an old version, however few. They also limit to an
// hour how long the server keeps old versions for a replica that has gone away.
func erasureSettings() object { return object{expungeThreshold: 0, leasePeriod: "1h"} }

func (s *spec) settings() object {
	settings := erasureSettings()
	settings["index.mapping.total_fields.limit"] = 10_000 // a table has up to 1,600 columns, and text takes two fields
	maps.Copy(settings, s.Settings)
	return settings
}

// mappingRule is a key at the top of an index's mappings. The server lists it only if it is not the default.
type mappingRule struct {
	key  string
	safe any
	why  string
}

var mappingRules = []mappingRule{
	{"_source", object{"enabled": true, "includes": []string{}, "excludes": []string{}}, verbatim},
	{"_routing", object{"required": false}, "documents are written and deleted by id alone"},
	{"enabled", true, "sweeps could not find the documents"},
}

// brokenMappings judges the mappings that the server has given.
func brokenMappings(mappings object) (broken []mappingRule) {
	for _, r := range mappingRules {
		switch string(mustJSON(mappings[r.key])) {
		case "null", "true", "{}", `{"mode":"stored"}`:
		default:
			broken = append(broken, r)
		}
	}
	return broken
}
