package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shardstream/shardstream/gsi/client"
)

// An application makes these once, as in the example of NewRouter.
var (
	api    *client.Client
	router *client.Router
)

func ExampleClient_Lookup() {
	api := client.New("http://127.0.0.1:8080", client.Options{Bearer: os.Getenv("SHARDSTREAM_TOKEN")})

	page, err := api.Lookup(context.Background(), "orders_by_email", client.Key{"ann@example.com"}, client.Query{})
	if errors.Is(err, client.ErrIncomplete) {
		log.Fatal("the index is behind, so there may be orders; try again")
	} else if err != nil {
		log.Fatal(err)
	}
	for _, match := range page.Matches {
		fmt.Println("order", match.Key["order_id"], "of merchant", match.ShardKey, "is on", match.Shard)
	}
	if !page.Complete || page.Next != "" {
		fmt.Println("There may be more.")
	}
}

func ExampleClient_All() {
	query := client.Query{Rows: true}
	for match, err := range api.All(context.Background(), "orders_by_email", client.Key{"ann@example.com"}, query) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(string(match.Row))
	}
}

func ExampleClient_Claim() {
	ctx, email := context.Background(), "ann@example.com"

	claim, err := api.Claim(ctx, "merchants_by_email", client.Key{email}, client.Key{"42"}, client.ClaimOptions{})
	switch {
	case errors.Is(err, client.ErrTaken), errors.Is(err, client.ErrReserved):
		fmt.Println("That email is taken.")
		return
	case err != nil:
		log.Fatal(err)
	case claim.Confirmed:
		return // an earlier attempt has committed
	}
	_, err = router.Write(ctx, "42", func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `INSERT INTO merchants VALUES (42, 'Ann', $1, 'DE')`, email); err != nil {
			return err
		}
		return claim.Check(ctx, tx)
	})
	if err != nil {
		_ = api.Release(ctx, claim) // if this fails too, the claim lapses at its deadline
		log.Fatal(err)
	}
}

func ExampleNewRouter() {
	shards, err := client.ShardsFromFile("shardstream.yaml")
	if err != nil {
		log.Fatal(err)
	}
	api := client.New("http://127.0.0.1:8080", client.Options{})
	router, err := client.NewRouter(context.Background(), api, client.RouterOptions{Shards: shards})
	if err != nil {
		log.Fatal(err)
	}
	defer router.Close()

	if _, shard, err := router.Pool("42"); err == nil {
		fmt.Println("merchant 42 is on", shard)
	}
}

// The token of a write makes later reads show that write, both from the index and from a replica.
func ExampleRouter_Write() {
	ctx, email := context.Background(), "ann@example.com"

	token, err := router.Write(ctx, "42", func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `UPDATE orders SET customer_email = $1 WHERE merchant_id = 42 AND order_id = 7`, email)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}

	page, err := api.Lookup(ctx, "orders_by_email", client.Key{email}, client.Query{After: []client.Token{token}})
	fmt.Println(len(page.Matches), err)

	var orders int
	err = router.Read(ctx, "42", token, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `SELECT count(*) FROM orders WHERE merchant_id = 42`).Scan(&orders)
	})
	fmt.Println(orders, err)
}

func ExampleParseToken() {
	token, err := client.ParseToken("s1:0/16B3748") // as Token.String wrote it into a cookie
	fmt.Println(token.Shard, err)
	// Output: s1 <nil>
}

func ExampleIDs() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("IDS_URL")) // a database that has the table in client.IDsSchema
	if err != nil {
		log.Fatal(err)
	}
	const worker = 7
	ids, err := client.NewIDs(pool, worker)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(ids.Next(ctx))
}
