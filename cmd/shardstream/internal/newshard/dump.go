package newshard

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
)

var pgDumpVersion = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

// dumpSchema returns the statements that go before the rows, and those that go after them.
func (n *initializer) dumpSchema(ctx context.Context) (before, after []statement, err error) {
	old, err := pg.One[struct {
		Major    int
		Snapshot string
	}](ctx, n.sessions[n.From], `SELECT current_setting('server_version_num')::int / 10000, pg_export_snapshot()`)
	if err != nil {
		return nil, nil, blame.On("shard "+n.From, err)
	}
	if err := n.checkPgDump(ctx, old.Major); err != nil {
		return nil, nil, err
	}
	var sections [2][]statement
	for i, section := range []string{"pre-data", "post-data"} {
		script, err := n.runPgDump(ctx, "--section="+section, "--snapshot="+old.Snapshot)
		if err != nil {
			return nil, nil, err
		}
		if sections[i], err = splitScript(script); err != nil {
			return nil, nil, fmt.Errorf("read the output of %s: %w", n.PgDump, err)
		}
	}
	if err := n.adapt(ctx, &sections[0], &sections[1]); err != nil {
		return nil, nil, err
	}
	return sections[0], sections[1], nil
}

func (n *initializer) checkPgDump(ctx context.Context, serverMajor int) error {
	fix := fmt.Sprintf("install the client of Postgres %d or later (as in apt install postgresql-client-%[1]d), "+
		"and put its pg_dump on PATH or name it with --pg-dump", serverMajor)
	output, err := exec.CommandContext(ctx, n.PgDump, "--version").Output()
	if err != nil {
		return fmt.Errorf("pg_dump cannot be run (%w): %s", err, fix)
	}
	version := pgDumpVersion.FindSubmatch(output)
	if version == nil {
		return fmt.Errorf("%s does not print the version of a pg_dump: %s", n.PgDump, fix)
	}
	if major, _ := strconv.Atoi(string(version[1])); major < serverMajor {
		return fmt.Errorf("%s is version %d, too old for shard %s, which runs Postgres %d: %s",
			n.PgDump, major, n.From, serverMajor, fix)
	}
	return nil
}

func (n *initializer) runPgDump(ctx context.Context, args ...string) (string, error) {
	private, err := os.MkdirTemp("", "shardstream")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(private)
	conninfo, secrets, err := libpqLogin(n.Shards[n.From].URL, private)
	if err != nil {
		return "", err
	}
	args = append(args, "--dbname="+conninfo, "--no-password", "--encoding=UTF8", "--quote-all-identifiers",
		"--exclude-schema=shardstream_*", "--no-publications", "--no-subscriptions", "--no-tablespaces", "--no-blobs",
		"--enable-row-security")
	for _, tenant := range n.tenants {
		args = append(args, "--exclude-schema="+pg.Ident(tenant))
	}
	var stderr strings.Builder
	command := exec.CommandContext(ctx, n.PgDump, args...)
	command.Env, command.Stderr = append(os.Environ(), secrets...), &stderr
	script, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("pg_dump of shard %s failed (%w): %.500s",
			n.From, err, strings.TrimSpace(stderr.String()))
	}
	return string(script), nil
}

// libpqSettings are those of a URL that pg_dump gets as they are. It would refuse the ones that only pgx knows.
var libpqSettings = []string{
	"channel_binding", "connect_timeout", "krbsrvname", "options", "require_auth", "service",
	"sslcert", "sslkey", "sslmode", "sslnegotiation", "sslrootcert", "sslsni",
}

// libpqLogin translates a shard's URL into a connection string with no secret in it, and the environment variables that
// carry the secrets. It may put a file in the folder.
func libpqLogin(shardURL, folder string) (conninfo string, secrets []string, err error) {
	login, err := pgconn.ParseConfig(shardURL)
	if err != nil {
		return "", nil, errors.New("the Postgres URL does not parse") // the library's error may quote it
	}
	written, settings := writtenSettings(shardURL), map[string]string{"user": login.User, "dbname": login.Database}
	for _, name := range libpqSettings {
		settings[name] = written[name]
	}
	// A host appears twice if TLS is optional.
	servers := slices.Concat([]*pgconn.FallbackConfig{{Host: login.Host, Port: login.Port}}, login.Fallbacks)
	servers = slices.CompactFunc(servers, func(a, b *pgconn.FallbackConfig) bool {
		return a.Host == b.Host && a.Port == b.Port
	})
	settings["host"] = lists.Join(servers, ",", func(s *pgconn.FallbackConfig) string { return s.Host })
	settings["port"] = lists.Join(servers, ",", func(s *pgconn.FallbackConfig) string { return fmt.Sprint(s.Port) })
	if len(servers) > 1 {
		settings["target_session_attrs"] = "read-write"
	}
	secrets = []string{"PGPASSWORD=" + login.Password}
	if password := written["sslpassword"]; password != "" {
		// It has no environment variable, but a service file can hold it.
		file := filepath.Join(folder, "services")
		settings["service"], secrets = "shardstream", append(secrets, "PGSERVICEFILE="+file)
		err = os.WriteFile(file, []byte("[shardstream]\nsslpassword="+password+"\n"), 0o600)
	}
	names := lists.Filter(lists.Keys(settings), func(name string) bool { return settings[name] != "" })
	return lists.Join(names, " ", func(name string) string {
		return name + "='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(settings[name]) + "'"
	}), secrets, err
}

var (
	keywordSetting = regexp.MustCompile(`(?s)(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s\\]|\\.)*))`)
	escaped        = regexp.MustCompile(`(?s)\\(.)`)
)

// writtenSettings reads the query of a URL, or all of a key=value string.
func writtenSettings(shardURL string) map[string]string {
	settings := map[string]string{}
	if !strings.HasPrefix(shardURL, "postgres://") && !strings.HasPrefix(shardURL, "postgresql://") {
		for _, match := range keywordSetting.FindAllStringSubmatch(shardURL, -1) {
			settings[match[1]] = escaped.ReplaceAllString(match[2]+match[3], "$1")
		}
		return settings
	}
	_, query, _ := strings.Cut(shardURL, "?")
	values, _ := url.ParseQuery(query) // pgx has accepted it
	for name := range values {
		settings[name] = values.Get(name)
	}
	return settings
}
