package advise

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
)

const (
	// DefaultFile takes the placement if the advice needs a file, and none was named.
	DefaultFile = "advised-placement.yaml"
	// maxArguments is the most keys that commands list.
	maxArguments = 1000
	// maxInline is the size of a directory beyond which it gets a CSV file. A placement file may have 1 MiB.
	maxInline = 512 << 10
)

// FitsCommands tells whether the advice can be given with --key alone.
func (a *Advice) FitsCommands() bool {
	return !a.NeedsFile && len(a.Moves) <= maxArguments &&
		!slices.ContainsFunc(a.Moves, func(m Move) bool { return strings.ContainsFunc(m.Key, unicode.IsControl) })
}

// Commands returns the shell's lines that carry the advice out: from a placement file if one is named, and otherwise
// with one move for each destination. program is the words that start each line.
func (a *Advice) Commands(program []string, file string) []string {
	commands := []string{}
	add := func(args ...string) {
		commands = append(commands, lists.Join(slices.Concat(program, []string{"reshard"}, args), " ", shellWord))
	}
	move := func(args ...string) {
		add(slices.Concat([]string{"start"}, args, []string{"--wait"})...)
		if a.MovedBytes > 0 || len(a.Moves) > 0 {
			add("switch-writes")
			add("finish")
		}
	}
	if file != "" {
		move("--placement", file)
		return commands
	}
	byDestination := lists.Group(a.Moves, func(m Move) string { return m.To })
	for _, to := range lists.Keys(byDestination) {
		keys := lists.FlatMap(byDestination[to], func(m Move) []string { return []string{"--key", m.Key} })
		move(append(keys, "--to", to)...)
	}
	return commands
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_./:@+-]+$`)

func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// WriteFile writes the placement for `reshard start --placement`. A large directory goes into a CSV file beside it.
func (a *Advice) WriteFile(cfg *config.Config, file string) error {
	rules := *a.Placement
	rules.Directory = nil
	text, err := yaml.Marshal(rules)
	if err != nil {
		return err
	}
	text = bytes.TrimPrefix(text, []byte("{}\n"))
	directory, _ := json.MarshalIndent(a.Placement.Directory, "  ", "  ") // strings cannot fail
	if len(directory) > maxInline {
		table := file + ".csv"
		if err := writeDirectory(table, a.Placement.Directory); err != nil {
			return err
		}
		directory, _ = json.Marshal(filepath.Base(table))
	}
	if err := os.WriteFile(file, fmt.Appendf(text, "directory: %s\n", directory), 0o644); err != nil {
		return err
	}
	// CSV cannot hold every key, such as one that ends in a space.
	loaded, err := cfg.LoadPlacement(file)
	if err == nil && !maps.Equal(loaded.Directory, a.Placement.Directory) {
		err = errors.New("the file cannot hold some of the directory's keys")
	}
	if err != nil {
		return errors.Join(err, os.Remove(file))
	}
	return nil
}

func writeDirectory(file string, directory map[string]string) error {
	rows := [][]string{{"key", "shard"}}
	for _, key := range lists.Keys(directory) {
		rows = append(rows, []string{key, directory[key]})
	}
	var text bytes.Buffer
	if err := csv.NewWriter(&text).WriteAll(rows); err != nil {
		return err
	}
	return os.WriteFile(file, text.Bytes(), 0o644)
}
