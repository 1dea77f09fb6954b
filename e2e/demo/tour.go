package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"
)

// tour shows each kind of query, with the command that repeats it.
func (d *demo) tour(ctx context.Context) error {
	// The load leaves these order ids alone.
	for _, merchant := range []int{42, 43, 44} {
		_, err := d.shop.Shards[d.shop.ShardOf(merchant)].Exec(ctx, `
			INSERT INTO orders VALUES ($1, 1000001, 'Ann@Example.com', 'Ann', 'paid', 120.50,
			'birthday present, wrap it in blue')`, merchant)
		if err != nil {
			return err
		}
	}
	if err := d.show(ctx, "wait", "--timeout", "5m"); err != nil {
		return err
	}
	for _, query := range []struct{ title, url, body string }{
		{
			"Lookup: a customer's orders by email, from one index store",
			"http://" + d.api + "/v1/indexes/orders_by_email/lookup?key=ann@example.com", "",
		},
		{
			"Search: full text across all shards",
			d.servers.Search.URL() + "/shop-orders/_search?filter_path=hits.total.value,hits.hits._source",
			`{"query": {"match": {"note": "birthday"}}, "_source": ["merchant_id", "order_id", "note"]}`,
		},
		{
			"Analytics: revenue across all shards", d.servers.ClickHouse.HTTPURL(),
			`SELECT country, count() AS orders, sum(total) AS revenue FROM shop.orders JOIN shop.merchants
				USING merchant_id GROUP BY country ORDER BY country FORMAT PrettyCompactNoEscapes`,
		},
	} {
		heading(query.title)
		if err := curl(ctx, query.url, query.body); err != nil {
			return err
		}
	}
	heading("Proof that every target equals the shards, while the writes go on")
	if err := d.show(ctx, "verify"); err != nil {
		return err
	}
	return d.show(ctx, "status")
}

func (d *demo) invite(stay time.Duration) {
	until := "until Ctrl-C"
	if stay > 0 {
		until = "for " + stay.String()
	}
	heading(fmt.Sprintf("Running %s, under %d writes a second", until, writesPerSecond))
	fmt.Printf("Status page: http://%s/\n", d.api)
	for _, command := range []string{
		"lookup orders_by_email ann@example.com --rows", "tail --table orders", "route 42",
		"reshard start --key 42 --to s1 --wait",
	} {
		fmt.Printf("  %s -c %s %s\n", binary, configPath, command)
	}
}

func (d *demo) show(ctx context.Context, args ...string) error {
	fmt.Printf("\n$ shardstream %s\n", strings.Join(args, " "))
	command := exec.CommandContext(ctx, binary, append(args, "-c", configPath)...)
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	return command.Run()
}

func curl(ctx context.Context, url, body string) error {
	method, shown := http.MethodGet, fmt.Sprintf("$ curl '%s'", url)
	if body != "" {
		method, shown = http.MethodPost, shown+fmt.Sprintf(" -H 'Content-Type: application/json' \\\n    -d '%s'", body)
	}
	fmt.Println(shown)
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	fmt.Println(strings.TrimRight(string(answer), "\n"))
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answered %s", url, response.Status)
	}
	return err
}
