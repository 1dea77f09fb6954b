package config

import (
	"errors"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/schema/placement"
)

var (
	pipelineName = regexp.MustCompile(`^[a-z][a-z0-9_]{0,23}$`)
	serverName   = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,23}$`)
	indexName    = regexp.MustCompile(`^[A-Za-z0-9_-]{1,63}$`)
)

// checker checks a decoded Config, and fills in what depends on other keys.
type checker struct {
	*Config
	*document
}

func (c checker) checkAll() {
	c.checkName()
	c.checkKafka()
	c.checkShards()
	c.checkStoresAndControl()
	c.checkAPI()
	c.checkRange(path{"backfill", "chunk_rows"}, c.Backfill.ChunkRows, 1, 1_000_000)
	c.checkRange(path{"backfill", "rows_per_second"}, c.Backfill.RowsPerSecond, 0, math.MaxInt32)
	c.checkRange(path{"audit", "rows_per_second"}, c.Audit.RowsPerSecond, 0, math.MaxInt32)
	if len(c.Shards) > 0 {
		c.checkPlacement()
	}
	if c.checkTables() {
		c.checkIndexes()
		c.checkSearch()
		c.checkAnalytics()
		c.checkTargetTables()
	}
	c.fingerprint = c.computeFingerprint()
}

func (c checker) checkForSubscriber() {
	c.checkName()
	c.checkKafka()
	c.checkShards()
	if c.checkTables() {
		for _, name := range c.IndexNames() {
			c.resolveIndexTables(name)
		}
		c.checkTargetTables()
	}
}

func (c checker) checkName() {
	if c.require(path{"name"}, c.Name, "name the pipeline, like name: shop") && !pipelineName.MatchString(c.Name) {
		c.add(path{"name"}, "becomes part of slot, topic and database names; "+
			"use up to 24 lower-case letters, digits and _, starting with a letter")
	}
}

func (c checker) requirePlacement() {
	c.checkPlacement()
	if c.Placement == nil {
		c.addLine(1, "there is no placement; write ring, modulo, ranges or groups")
	}
}

func (c checker) checkPlacement() {
	spec := c.Placement
	if spec == nil || !spec.HasRule() && spec.Groups == nil && spec.DefaultGroup == "" && spec.Directory == nil {
		c.Placement = nil
		return
	}
	if spec.Groups != nil && len(spec.Groups) == 0 {
		c.add(path{"placement", "groups"}, "is empty; list them like {eu: {ring: {shards: [s1, s2]}}}")
		return
	}
	placer, err := placement.New(*spec, c.ShardNames())
	if err == nil && c.directoryFile != "" {
		spec.Directory = c.loadDirectory(c.resolvePath(c.directoryFile), placer)
		placer, err = placement.New(*spec, c.ShardNames())
	}
	if fault, ok := errors.AsType[*placement.SpecError](err); ok {
		c.add(path{"placement"}.key(fault.Path...), "%s", fault.Problem)
	}
	c.placer = placer
}

func (c checker) require(at path, value, fix string) bool {
	if value == "" {
		c.add(at, "is missing or empty; %s", fix)
	}
	return value != ""
}

func (c checker) checkRange(at path, value, least, most int) {
	if value < least || value > most {
		c.add(at, "%d is out of range; use %d to %d", value, least, most)
	}
}

func (c checker) checkChoice(at path, value string, choices ...string) {
	if !slices.Contains(choices, value) {
		c.add(at, "must be one of %s", strings.Join(choices, ", "))
	}
}
