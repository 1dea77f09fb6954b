package starter

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
)

var hasPassword = regexp.MustCompile(`://[^/]*:.*@|(?i:password)\s*=`)

type writer struct {
	text          strings.Builder
	showPasswords bool
	// variables are the environment variables that the file reads URLs from.
	variables map[string]bool
}

func (w *writer) line(format string, args ...any) { fmt.Fprintf(&w.text, format+"\n", args...) }

func (o Options) render(d *decision) File {
	w := &writer{variables: map[string]bool{}}
	w.line("# Review the tables and indexes, then run: shardstream check, setup, run")
	w.servers(o)
	for _, note := range d.notes {
		w.line("# %s", oneLine(note))
	}
	w.line("tables:")
	for _, p := range d.patterns {
		w.line("  %s: {%s}%s", mappingKey(p.name), p.kind, p.kind.patternComment())
	}
	for _, e := range d.entries {
		w.entry(e)
	}
	w.targets(o, d.indexes)
	notes := slices.Concat(d.notes, summary(d.entries))
	if len(w.variables) > 0 {
		notes = append(notes, "URLs with a password are not in the file. Export them as "+
			strings.Join(lists.Keys(w.variables), ", ")+".")
	}
	return File{Text: w.text.String(), Notes: lists.Map(notes, oneLine)}
}

// url writes a URL or, if it has a password, a variable that stands for it.
func (w *writer) url(server, url string) string {
	if w.showPasswords || !hasPassword.MatchString(url) {
		return value(url)
	}
	variable := strings.ToUpper(server) + "_URL"
	w.variables[variable] = true
	return `"${` + variable + `}"`
}

func (w *writer) servers(o Options) {
	w.line("name: %s\nkafka:\n  brokers: %s\nshards:", value(o.Name), value(strings.Join(o.Brokers, ",")))
	for i, url := range o.Shards {
		w.line("  %s: {url: %s}", shardName(i), w.url(shardName(i), url))
	}
}

func (w *writer) targets(o Options, indexes []index) {
	w.line("gsi:\n  stores:")
	if o.Store == "" {
		w.line("    # A shard can hold the index for a trial. In production, give it a database of its own.")
		w.line("    g1: {url: %s}", w.url(shardName(0), o.Shards[0]))
	} else {
		w.line("    g1: {url: %s}", w.url("g1", o.Store))
	}
	if len(indexes) > 0 {
		w.line("  indexes:")
	}
	for _, index := range indexes {
		w.line("    %s", index)
	}
	w.target("search", o.Search)
	w.target("analytics", o.Analytics)
}

func (w *writer) target(name, url string) {
	if url != "" {
		w.line("%s:\n  url: %s\n  tables: {\"*\": {}}", name, w.url(name, url))
	}
}

// patternComment explains what a pattern of this kind does not cover.
func (k kind) patternComment() string {
	switch {
	case strings.HasPrefix(string(k), "shard_key"):
		return " # a table without this column is local: its rows belong to the shard that they are on"
	case strings.HasPrefix(string(k), "schemas"):
		return " # public is no tenant, so each of its tables needs a line"
	}
	return ""
}

// entry writes what a table needs beyond the patterns, which is often nothing.
func (w *writer) entry(e *entry) {
	options, remarks := string(e.kind), e.remarks()
	if restriction := e.secrets.option(); restriction != "" {
		options += ", " + restriction
	}
	if e.keyIdentity {
		options += ", replica_identity: key"
	}
	switch problem := e.table.problem(); {
	case problem != "":
		w.line("  # %s is left out: %s", oneLine(e.name), oneLine(problem))
		w.skipUntilMended(e, options)
	case e.isNeeded() && remarks == "":
		w.line("  %s: {%s}", mappingKey(e.name), options)
	case e.isNeeded():
		w.line("  %s: {%s} # %s", mappingKey(e.name), options, oneLine(remarks))
	case remarks != "":
		w.line("  # %s: %s", oneLine(e.name), oneLine(remarks))
	}
}

// skipUntilMended writes a skip for a table that cannot be captured, in the two cases that need one. A tenant's copy
// would fail `check` under the exact entry of all tenants. A table with secrets would have them published by a pattern
// as soon as it is mended. Any other table needs no line, because a pattern leaves out what it cannot capture.
func (w *writer) skipUntilMended(e *entry, options string) {
	switch {
	case e.allTenants != nil && e.allTenants.isNeeded():
		w.line("  %s: {%s} # once it is mended, remove this line", mappingKey(e.name), skip)
	case e.secrets.option() != "":
		w.line("  %s: {%s} # it seems to hold secrets; once it is mended, write {%s}",
			mappingKey(e.name), skip, options)
	}
}

func (e *entry) remarks() string {
	var remarks []string
	if e.why != "" {
		remarks = append(remarks, e.why)
	}
	if e.whyKey != "" {
		remarks = append(remarks, e.whyKey)
	}
	switch {
	case e.secrets.only != nil:
		remarks = append(remarks, "leaves out likely secrets: "+strings.Join(e.secrets.leftOut, ", "))
	case len(e.secrets.leftOut) > 0:
		remarks = append(remarks, "leaves out likely secrets")
	}
	if len(e.secrets.inKey) > 0 {
		remarks = append(remarks, "its key is published, though it looks like a secret ("+
			strings.Join(e.secrets.inKey, ", ")+"): to keep it in, write {skip: true}")
	}
	return strings.Join(remarks, "; ")
}

// summary tells a user who does not open the file which tables and columns it leaves out, and which secrets it may
// publish.
func summary(entries []*entry) (notes []string) {
	var refused, leftOut, inKey []string
	for _, e := range lists.Filter(entries, func(e *entry) bool { return e.kind != skip }) {
		if !e.table.capturable() {
			refused = append(refused, e.name)
			continue
		}
		for _, name := range e.secrets.leftOut {
			leftOut = append(leftOut, e.name+"."+name)
		}
		for _, name := range e.secrets.inKey {
			inKey = append(inKey, e.name+"."+name)
		}
	}
	add := func(format string, names []string) {
		if len(names) > 0 {
			notes = append(notes, fmt.Sprintf(format, lists.Abridged(names)))
		}
	}
	add("Not captured until mended, as the file describes: %s.", refused)
	add("Left out as likely secrets: %s. They were judged by name, so look for others.", leftOut)
	add("Published as keys, though they look like secrets: %s. Skip those tables to keep them in.", inKey)
	return notes
}
