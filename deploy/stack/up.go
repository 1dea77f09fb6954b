package stack

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"
)

// EnvFile is where Up writes the servers' addresses, relative to the checkout.
const EnvFile = ".local/env"

// Servers is one server of each kind.
type Servers struct {
	Postgres   *Postgres
	Kafka      *Kafka
	Search     *Search
	ClickHouse *ClickHouse
}

// Up starts whatever does not run of the checkout's detached stack, and writes EnvFile.
func Up(ctx context.Context, checkout string) (*Servers, error) {
	s, held, err := lockDetached(ctx, checkout)
	if err != nil {
		return nil, err
	}
	defer held.Close()
	servers, err := s.StartAll(ctx)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(checkout, EnvFile)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	return servers, writePublicFile(path, strings.Join(servers.Env(), "\n")+"\n")
}

// Down ends the checkout's detached stack, and deletes its data and EnvFile.
func Down(ctx context.Context, checkout string) error {
	s, held, err := lockDetached(ctx, checkout)
	if err != nil {
		return err
	}
	defer held.Close()
	return errors.Join(s.Close(), os.RemoveAll(filepath.Join(checkout, EnvFile)))
}

// lockDetached makes concurrent calls of Up and Down take turns.
func lockDetached(ctx context.Context, checkout string) (*Stack, *os.File, error) {
	held, err := os.Open(checkout)
	if err != nil {
		return nil, nil, err
	}
	if err := waitForLock(ctx, held); err != nil {
		return nil, nil, errors.Join(err, held.Close())
	}
	s, err := Detached(checkout)
	if err != nil {
		return nil, nil, errors.Join(err, held.Close())
	}
	return s, held, nil
}

// StartAll starts one server of each kind, set up for real work rather than for tests.
func (s *Stack) StartAll(ctx context.Context) (*Servers, error) {
	var servers Servers
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		servers.Postgres, err = s.StartPostgres(ctx, "postgres", PostgresOptions{Durable: true})
		return err
	})
	group.Go(func() (err error) {
		servers.Kafka, err = s.StartKafka(ctx, "kafka", KafkaOptions{Fast: true})
		return err
	})
	group.Go(func() (err error) {
		servers.Search, err = s.StartSearch(ctx, "search", SearchOptions{Fast: true})
		return err
	})
	group.Go(func() (err error) {
		servers.ClickHouse, err = s.StartClickHouse(ctx, "clickhouse")
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return &servers, nil
}

// Env lists the servers' addresses as NAME=value.
func (s *Servers) Env() []string {
	return []string{
		"POSTGRES_URL=" + s.Postgres.URL(),
		"KAFKA_BROKERS=" + strings.Join(s.Kafka.Addrs(), ","),
		"ELASTICSEARCH_URL=" + s.Search.URL(),
		"CLICKHOUSE_URL=" + s.ClickHouse.URL(),
		"CLICKHOUSE_HTTP_URL=" + s.ClickHouse.HTTPURL(),
	}
}
