package main

import (
	"context"
	"crypto/rand"
	_ "embed"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/e2e/shop"
	"github.com/shardstream/shardstream/gsi/client"
	"github.com/shardstream/shardstream/internal/retry"
)

const (
	merchants       = 200
	orders          = 50_000
	writesPerSecond = 200

	binary     = "bin/shardstream"
	configPath = ".local/demo.yaml"
	logPath    = ".local/demo.log"
)

//go:embed shardstream.yaml
var configTemplate string

type demo struct {
	servers *stack.Servers
	shop    *shop.Shop
	api     string
}

// prepare starts the servers, loads the shop and writes the configuration.
func prepare(ctx context.Context, local *stack.Stack) (_ *demo, err error) {
	heading("Starting Postgres, Kafka, search and ClickHouse; the first run installs them")
	d := &demo{}
	if d.servers, err = local.StartAll(ctx); err != nil {
		return nil, err
	}
	if d.api, err = freeAddress(); err != nil {
		return nil, err
	}
	values := map[string]string{
		"KAFKA_BROKERS": strings.Join(d.servers.Kafka.Addrs(), ","), "ELASTICSEARCH_URL": d.servers.Search.URL(),
		"CLICKHOUSE_URL": d.servers.ClickHouse.URL(), "LISTEN": d.api,
	}
	pools := map[string]*pgxpool.Pool{}
	for _, name := range []string{"s1", "s2"} {
		server, err := local.StartPostgres(ctx, name, stack.PostgresOptions{
			Settings: map[string]string{"max_slot_wal_keep_size": "2GB"},
		})
		if err != nil {
			return nil, err
		}
		if values[name], err = createDatabase(ctx, server, "shop"); err != nil {
			return nil, err
		}
		if pools[name], err = pgxpool.New(ctx, values[name]); err != nil {
			return nil, err
		}
		if _, err := pools[name].Exec(ctx, shop.Schema); err != nil {
			return nil, err
		}
	}
	for _, name := range []string{"g1", "g2"} {
		if values[name], err = createDatabase(ctx, d.servers.Postgres, name); err != nil {
			return nil, err
		}
	}
	heading(fmt.Sprintf("Loading %d orders of %d merchants into two shards", orders, merchants))
	if d.shop, err = shop.New(pools, merchants, orders/3); err != nil {
		return nil, err
	}
	if err := d.shop.Fill(ctx, orders); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(configPath), 0o755); err != nil {
		return nil, err
	}
	return d, os.WriteFile(configPath,
		[]byte(os.Expand(configTemplate, func(name string) string { return values[name] })), 0o600)
}

// createDatabase gives it an owner with what managed Postgres grants, and no more.
func createDatabase(ctx context.Context, server *stack.Postgres, name string) (url string, err error) {
	password := rand.Text()
	if err := server.Exec(ctx, "CREATE ROLE "+name+" LOGIN REPLICATION PASSWORD '"+password+"'"); err != nil {
		return "", err
	}
	if err := server.Exec(ctx, "GRANT SET ON PARAMETER session_replication_role TO "+name); err != nil &&
		server.Major() >= 15 {
		return "", err
	}
	return server.URLFor(name, password, name), server.Exec(ctx, "CREATE DATABASE "+name+" OWNER "+name)
}

// freeAddress prefers the port that the docs use.
func freeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:8080")
	if err != nil {
		if listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
			return "", err
		}
	}
	defer listener.Close()
	return listener.Addr().String(), nil
}

func (d *demo) close() {
	for _, pool := range d.shop.Shards {
		pool.Close()
	}
}

func (d *demo) startPipeline(ended func(error)) (stop func(), err error) {
	fmt.Printf("\n$ shardstream run > %s &\n", logPath)
	log, err := os.Create(logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	pipeline := exec.Command(binary, "run", "-c", configPath)
	pipeline.Stderr = log
	stack.DieWithParent(pipeline)
	if err := pipeline.Start(); err != nil {
		return nil, err
	}
	exited := make(chan struct{})
	go func() {
		_ = pipeline.Wait() // its log says why
		ended(fmt.Errorf("the pipeline has ended; see %s", logPath))
		close(exited)
	}()
	return func() {
		_ = pipeline.Process.Signal(syscall.SIGTERM) // it may have ended
		<-exited
	}, nil
}

// write is the application: it routes each write with the Go client.
func (d *demo) write(ctx context.Context) error {
	shards, err := client.ShardsFromFile(configPath)
	if err != nil {
		return err
	}
	load := &shop.Load{Clients: 4, PerSecond: writesPerSecond, Orders: 2 * orders / merchants}
	err = retry.For(ctx, time.Minute, func() (err error) {
		load.Router, err = client.NewRouter(ctx, client.New("http://"+d.api, client.Options{}),
			client.RouterOptions{Shards: shards})
		return err
	})
	if err != nil {
		return err
	}
	defer load.Router.Close()
	return load.Run(ctx, d.shop)
}
