package cutover

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shardstream/shardstream/e2e/shop"
)

const configuration = `
name: %s
kafka: {brokers: [%s]}
shards: {s1: {url: %q}, s2: {url: %q}}
placement: {ring: {}}
tables: %s
gsi: {stores: {g1: {url: %q}}, indexes: %s}
api: {listen: %q}
`

// pipeline is the shop on two shards, with every role in one process.
type pipeline struct {
	Options
	shop      *shop.Shop
	file, api string
	running   *exec.Cmd
}

func start(ctx context.Context, o Options) (_ *pipeline, err error) {
	name := "cutover_" + strings.ToLower(rand.Text()[:8])
	p := &pipeline{Options: o, file: filepath.Join(o.Dir, name+".yaml"), shop: &shop.Shop{}}
	defer func() {
		if err != nil {
			p.stop()
		}
	}()
	url := func(database string) string { return o.Postgres.DatabaseURL(name + "_" + database) }
	for _, database := range []string{"s1", "s2", "g1"} {
		if err := o.Postgres.Exec(ctx, "CREATE DATABASE "+name+"_"+database); err != nil {
			return nil, err
		}
	}
	if err := p.fill(ctx, url); err != nil {
		return nil, err
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p.api = "http://" + free.Addr().String()
	text := fmt.Appendf(nil, configuration, name, strings.Join(o.Kafka.Addrs(), ", "), url("s1"), url("s2"),
		shop.Tables, url("g1"), strings.ReplaceAll(shop.Indexes, "\n", " "), free.Addr().String())
	if err := errors.Join(os.WriteFile(p.file, text, 0o600), p.command(ctx, "setup"), free.Close()); err != nil {
		return nil, err
	}
	p.running = exec.CommandContext(ctx, o.Binary, "-c", p.file, "run")
	if err := p.running.Start(); err != nil {
		return nil, err
	}
	return p, p.command(ctx, "wait", "--timeout", "2m")
}

func (p *pipeline) fill(ctx context.Context, url func(database string) string) (err error) {
	pools := map[string]*pgxpool.Pool{"s1": nil, "s2": nil}
	if p.shop, err = shop.New(pools, merchants, 10_000); err != nil {
		return err
	}
	for name := range pools {
		if pools[name], err = pgxpool.New(ctx,
			fmt.Sprintf("%s&pool_min_conns=%d&pool_max_conns=%[2]d", url(name), clients)); err != nil {
			return err
		}
		if _, err := pools[name].Exec(ctx, shop.Schema); err != nil {
			return err
		}
	}
	return p.shop.Fill(ctx, 20_000)
}

func (p *pipeline) command(ctx context.Context, args ...string) error {
	output, err := exec.CommandContext(ctx, p.Binary, append([]string{"-c", p.file}, args...)...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("shardstream %s: %w: %s", strings.Join(args, " "), err, output)
	}
	return nil
}

// stop also drops the slots, which would keep the server's WAL.
func (p *pipeline) stop() {
	if p.running != nil && p.running.Process != nil {
		_, _ = p.running.Process.Kill(), p.running.Wait() // it may have ended
		_ = p.command(context.Background(), "teardown", "--yes", "--abandon-move", "--targets")
	}
	for _, pool := range p.shop.Shards {
		if pool != nil {
			pool.Close()
		}
	}
}
