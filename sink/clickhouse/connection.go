package clickhouse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"time"

	"github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/ext"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/sink/managed"
)

const (
	dialTimeout = 5 * time.Second
	// mergeWaitLimit is how long an insert waits for the server's merges before it reports the delay.
	mergeWaitLimit = time.Minute
)

var insertsDeferred = telemetry.Counter("analytics_inserts_deferred_total",
	"Inserts that ClickHouse put off for having too many parts.").WithLabelValues()

// errBadURL stands in for the URL parsers' own errors, which quote the URL and so the password.
var errBadURL = errors.New(
	"analytics.url has a bad part or option: write it like clickhouse://user:password@host:9440?secure=true")

func parseURL(analytics *config.Analytics) (*clickhouse.Options, error) {
	address, err := url.Parse(analytics.URL)
	if err != nil {
		return nil, errBadURL
	}
	query := address.Query()
	take := func(name string) string {
		defer query.Del(name)
		return query.Get(name)
	}
	files := config.TLS{CAFile: take("ca_file"), CertFile: take("cert_file"), KeyFile: take("key_file")}
	if address.Scheme == "https" || files != (config.TLS{}) {
		query.Set("secure", "true")
	}
	address.RawQuery = query.Encode()
	options, err := clickhouse.ParseDSN(address.String())
	if err != nil {
		return nil, errBadURL
	}
	if options.TLS != nil {
		trust, err := files.Client()
		if err != nil {
			return nil, fmt.Errorf("analytics.url: %w", err)
		}
		options.TLS.RootCAs, options.TLS.Certificates = trust.RootCAs, trust.Certificates
		if files.CertFile == "" {
			// The driver would take an empty password to mean a login by certificate.
			options.HttpHeaders = map[string]string{"X-ClickHouse-SSL-Certificate-Auth": "off"}
		}
	}
	options.DialTimeout = cmp.Or(options.DialTimeout, dialTimeout)
	// With a small buffer the driver copies one column at a time, and not 10 MiB of them.
	options.MaxCompressionBuffer = cmp.Or(options.MaxCompressionBuffer, 256<<10)
	// Removing replaced versions during an insert takes a third of its time, and pack.Seal has already folded any block
	// that has many.
	if options.Settings["optimize_on_insert"] == nil {
		options.Settings["optimize_on_insert"] = 0
	}
	// These override the URL and the user's profile. A checkpoint is right only if the inserts before it were stored
	// completely when they were acknowledged.
	maps.Copy(options.Settings, clickhouse.Settings{
		"async_insert":                    0,
		"max_partitions_per_insert_block": 0,
		"timeout_overflow_mode":           "throw",
		"max_query_size":                  64 << 20, // the sweeps of many shards and partitions make a long statement
	})
	if analytics.Replicated && options.Settings["insert_quorum"] == nil {
		options.Settings["insert_quorum"] = "auto"
	}
	return options, nil
}

// serverError is an exception without its message, in which the server may quote a row's values.
type serverError struct {
	code proto.Error
	// message is a hint of this package's, or the server's message where that cannot quote a value.
	message string
}

func (e *serverError) Error() string {
	return fmt.Sprintf("ClickHouse: %s: %s",
		e.code.Error(), cmp.Or(e.message, "the message may quote rows, so it is only in the server's log"))
}

func codeOf(err error) proto.Error {
	if server, ok := errors.AsType[*serverError](err); ok {
		return server.code
	}
	return 0
}

const (
	errAccessDenied       proto.Error = 497
	errViolatedConstraint proto.Error = 469
)

// scrub removes from an error whatever could hold a password or a row's value.
func scrub(err error) error {
	if exception, ok := errors.AsType[*clickhouse.Exception](err); ok {
		scrubbed := &serverError{code: proto.Error(exception.Code)}
		switch scrubbed.code {
		case proto.ErrAuthenticationFailed, proto.ErrRequiredPassword, proto.ErrWrongPassword, proto.ErrUnknownUser:
			scrubbed.message = "check the user and password in analytics.url"
		case proto.ErrUnknownDatabase, proto.ErrUnknownTable:
			scrubbed.message = "run `shardstream setup`"
		case proto.ErrTooManyParts:
			scrubbed.message = "merges are behind; see that they run, and that partition_by makes few partitions"
		case errAccessDenied, proto.ErrReadonly, proto.ErrUnknownSetting:
			scrubbed.message = exception.Message
		}
		return scrubbed
	}
	if response, ok := errors.AsType[*clickhouse.HTTPError](err); ok {
		return fmt.Errorf("ClickHouse: HTTP status %d", response.StatusCode)
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	return blame.On("ClickHouse", err)
}

// keepMessage is scrub for a statement that touches no row, so that the server's message is safe to show.
func keepMessage(err error) error {
	if exception, ok := errors.AsType[*clickhouse.Exception](err); ok {
		return &serverError{code: proto.Error(exception.Code), message: exception.Message}
	}
	return scrub(err)
}

// exec runs a statement, with external tables if any. Statements take no arguments, so the driver never treats a
// character in a user's name as a placeholder.
func (t *Target) exec(ctx context.Context, statement string, data ...*ext.Table) error {
	return scrub(t.conn.Exec(clickhouse.Context(ctx, clickhouse.WithExternalTable(data...)), statement))
}

// insert is exec, retried for as long as the server refuses the statement for having too many parts.
func (t *Target) insert(ctx context.Context, statement string, data ...*ext.Table) error {
	return retry.For(ctx, mergeWaitLimit, func() error {
		err := t.exec(ctx, statement, data...)
		if codeOf(err) == proto.ErrTooManyParts {
			insertsDeferred.Inc()
			return err
		}
		return retry.Stop(err)
	})
}

// each scans every row of a query into the same variables, and calls visit after each.
func (t *Target) each(ctx context.Context, query string, into []any, visit func() error, data ...*ext.Table) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	rows, err := t.conn.Query(clickhouse.Context(ctx, clickhouse.WithExternalTable(data...)), query)
	if err != nil {
		return scrub(err)
	}
	defer func() {
		cancel() // or Close would read all that is left
		_ = rows.Close()
	}()
	for rows.Next() {
		if err := rows.Scan(into...); err != nil {
			return scrub(err)
		}
		if err := visit(); err != nil {
			return err
		}
	}
	return scrub(rows.Err())
}

// one scans a query's only row. With no row, it leaves the variables alone.
func (t *Target) one(ctx context.Context, query string, into ...any) error {
	return t.each(ctx, query, into, func() error { return nil })
}

// step makes a Step of a statement that touches no row.
func (t *Target) step(statement string) managed.Step {
	return managed.Step{
		Text: statement, Run: func(ctx context.Context) error { return keepMessage(t.conn.Exec(ctx, statement)) },
	}
}

// syncReplica waits until the replica that this target is connected to has all that was written through the others.
func (t *Target) syncReplica(ctx context.Context, table string) error {
	if !t.config.Replicated {
		return nil
	}
	return t.exec(ctx, "SYSTEM SYNC REPLICA "+t.table(table)+" LIGHTWEIGHT")
}

// syncAllReplicas waits until every replica of a replicated table has all that was written.
func (t *Target) syncAllReplicas(ctx context.Context, table string) error {
	return t.exec(ctx, "SYSTEM SYNC REPLICA"+t.onCluster()+" "+t.table(table)+" LIGHTWEIGHT")
}
