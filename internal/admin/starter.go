package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// Starter is what `init` is told. ShardKey is guessed if it is empty, and Store is the first shard.
type Starter struct {
	Name, ShardKey, Store string
	Shards, Brokers       []string
}

// Write inspects the shards and gives a configuration for the tables that all of them can capture.
func (s Starter) Write(ctx context.Context) (string, error) {
	cfg := &config.Config{Name: s.Name, Shards: map[string]config.Shard{}, Tables: map[string]config.Table{}}
	var shapes map[string]*source.Shape
	refused := map[string]string{}
	for i, url := range s.Shards {
		name := fmt.Sprint("s", i+1)
		cfg.Shards[name] = config.Shard{URL: url}
		found, err := inspectAll(ctx, cfg, name)
		if err != nil {
			return "", blame.On("shard "+name, err)
		}
		if shapes == nil {
			shapes = found
		}
		for table, shape := range found {
			if problems := shape.Problems(); len(problems) > 0 {
				refused[table] = cmp.Or(refused[table], fmt.Sprintf("on %s %v", name, problems[0]))
			}
		}
	}
	usable := slices.DeleteFunc(cfg.TableNames(), func(table string) bool { return refused[table] != "" })
	if len(usable) == 0 {
		return "", fmt.Errorf("no table can be captured: create one with a primary key, owned by this role %v", refused)
	}
	s.ShardKey = cmp.Or(s.ShardKey, guessShardKey(usable, shapes))
	if !slices.ContainsFunc(usable, func(table string) bool { return shapes[table].Column(s.ShardKey) != nil }) {
		return "", Usage(fmt.Sprintf("no table has the column %q: correct --shard-key", s.ShardKey))
	}
	return s.render(usable, shapes, refused), nil
}

// inspectAll takes the list of tables from the first shard.
func inspectAll(ctx context.Context, cfg *config.Config, name string) (map[string]*source.Shape, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	shard, err := source.Open(cfg, name)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer pg.Close(shard.DB)
	tables, err := pg.All[struct{ Schema, Relation string }](ctx, shard.DB, source.ApplicationTablesSQL+`
		  AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = c.oid AND classid = c.tableoid AND deptype = 'e')`)
	if err != nil {
		return nil, pg.Unreachable(err)
	}
	for _, t := range tables {
		if len(cfg.Shards) == 1 {
			cfg.Tables[config.TableName(t.Schema, t.Relation)] = config.Table{Schema: t.Schema, Relation: t.Relation}
		}
	}
	survey, err := shard.Survey(ctx, cfg)
	if err != nil {
		return nil, err
	}
	return survey.Shapes, nil
}

// guessShardKey favours the column that most tables require, and that leads composite primary keys.
func guessShardKey(tables []string, shapes map[string]*source.Shape) string {
	scores := map[string]int{}
	for _, table := range tables {
		shape := shapes[table]
		for _, c := range shape.Columns {
			if c.NotNull && (strings.HasSuffix(strings.ToLower(c.Name), "id") && c.Name != "id" || slices.Contains(shape.PrimaryKey, c.Name) && len(shape.PrimaryKey) > 1) {
				scores[c.Name] += 2
			}
		}
		scores[shape.PrimaryKey[0]] += min(1, len(shape.PrimaryKey)-1)
	}
	return slices.MaxFunc(slices.Sorted(maps.Keys(scores)), func(a, b string) int { return scores[a] - scores[b] })
}

var (
	plainWord    = regexp.MustCompile(`^[a-z_][a-z0-9_]*$`)
	notInAName   = regexp.MustCompile(`[^A-Za-z0-9_]+`)
	hasPassword  = regexp.MustCompile(`://[^/@]*:.*@|password\s*=`)
	yamlKeywords = []string{"null", "true", "false"}
)

func word(text string) string {
	if plainWord.MatchString(text) && !slices.Contains(yamlKeywords, text) {
		return text
	}
	return strconv.Quote(strings.ReplaceAll(text, "${", "$${"))
}

// urlEntry keeps a password out of the file.
func urlEntry(name, url string) string {
	if hasPassword.MatchString(url) {
		return fmt.Sprintf(`{url: "${%s_URL}"} # it has a password, so it comes from the environment`, strings.ToUpper(name))
	}
	return "{url: " + word(url) + "}"
}

func (s Starter) render(tables []string, shapes map[string]*source.Shape, refused map[string]string) string {
	var out strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&out, format+"\n", args...) }
	line("# Review the shard keys and indexes, then run: shardstream check, setup, run")
	line("name: %s\nkafka:\n  brokers: %s\nshards:", word(s.Name), word(strings.Join(s.Brokers, ",")))
	for i, url := range s.Shards {
		line("  s%d: %s", i+1, urlEntry(fmt.Sprint("s", i+1), url))
	}
	line("tables:")
	var sharded []string
	for _, table := range tables {
		if key := shapes[table].Column(s.ShardKey); key != nil && key.NotNull {
			sharded = append(sharded, table)
			line("  %s: {shard_key: %s}", word(table), word(s.ShardKey))
		} else {
			line("  # %s: {reference: s1} # it has no NOT NULL %s: give it a shard_key, or keep this if it is the same on every shard", word(table), word(s.ShardKey))
		}
	}
	for _, table := range slices.Sorted(maps.Keys(refused)) {
		line("  # %s is left out: %s", word(table), strings.Join(strings.Fields(refused[table]), " "))
	}
	line("gsi:\n  stores:")
	store := urlEntry("g1", s.Store)
	if s.Store == "" {
		line("    # A shard can hold the index for a trial. In production, give it a database of its own.")
		store = urlEntry("s1", s.Shards[0])
	}
	line("    g1: %s\n  indexes:", store)
	for _, index := range suggestIndexes(sharded, shapes) {
		line("    %s", index)
	}
	return out.String()
}

// suggestIndexes offers one for each email column, or else one for the last column of a primary key.
func suggestIndexes(tables []string, shapes map[string]*source.Shape) (indexes []string) {
	taken := map[string]bool{}
	add := func(table, column, options string) {
		name := fmt.Sprintf("%.55s", notInAName.ReplaceAllString(table+"_by_"+column, "_"))
		if taken[name] {
			name = fmt.Sprint(name, "_", len(indexes))
		}
		taken[name] = true
		indexes = append(indexes, fmt.Sprintf("%s: {table: %s, columns: [%s]%s}", word(name), word(table), word(column), options))
	}
	for _, table := range tables {
		for _, c := range shapes[table].Columns {
			if strings.HasSuffix(strings.ToLower(c.Name), "email") && c.Captured() {
				add(table, c.Name, ", normalize: [trim, lower]")
			}
		}
	}
	if len(indexes) == 0 && len(tables) > 0 {
		key := shapes[tables[0]].PrimaryKey
		add(tables[0], key[len(key)-1], "")
	}
	return indexes
}
