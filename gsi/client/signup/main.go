// Signup signs a merchant of the shop up, and in again by email, although merchants are sharded by id.
//
//	signup -c shardstream.yaml -api http://127.0.0.1:8080 ann@example.com
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/gsi/client"
)

const (
	index          = "merchants_by_email"
	insertMerchant = `INSERT INTO merchants (merchant_id, name, owner_email, country) VALUES ($1, $2, $3, 'DE')`
)

type shop struct {
	api    *client.Client
	router *client.Router
	ids    *client.IDs
}

// signUp gives the new merchant's token, which belongs in the session.
func (s *shop) signUp(ctx context.Context, name, email string) (client.Token, error) {
	id, err := s.ids.Next(ctx)
	if err != nil {
		return client.Token{}, err
	}
	shardKey := strconv.FormatInt(id, 10)
	claim, err := s.api.Claim(ctx, index, client.Key{email}, client.Key{shardKey}, client.ClaimOptions{})
	if err != nil {
		return client.Token{}, err
	}
	token, err := s.router.Write(ctx, shardKey, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, insertMerchant, id, name, email); err != nil {
			return err
		}
		return claim.Check(ctx, tx)
	})
	if err != nil {
		_ = s.api.Release(ctx, claim) // or it lapses at its deadline
	}
	return token, err
}

// signIn finds the merchant's shard key in the index, and reads the account from that one shard.
func (s *shop) signIn(ctx context.Context, email string, session client.Token) (name string, err error) {
	found, err := s.api.Lookup(ctx, index, client.Key{email}, client.Query{Rows: true, After: []client.Token{session}})
	if err != nil {
		return "", err
	}
	if len(found.Matches) == 0 {
		return "", errors.New("no such account")
	}
	shardKey := found.Matches[0].ShardKey
	err = s.router.Read(ctx, shardKey, session, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `SELECT name FROM merchants WHERE merchant_id = $1`, shardKey).Scan(&name)
	})
	return name, err
}

func run(file, root, email string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	shards, err := client.ShardsFromFile(file)
	if err != nil {
		return err
	}
	s := &shop{api: client.New(root, client.Options{Bearer: os.Getenv("SHARDSTREAM_TOKEN")})}
	if s.router, err = client.NewRouter(ctx, s.api, client.RouterOptions{Shards: shards}); err != nil {
		return err
	}
	defer s.router.Close()
	if s.ids, err = openIDs(ctx, shards["s1"].URL); err != nil {
		return err
	}

	session, err := s.signUp(ctx, "Ann's shop", email)
	switch {
	case errors.Is(err, client.ErrTaken), errors.Is(err, client.ErrReserved):
		fmt.Println("That email is taken.")
	case err != nil:
		return err
	default:
		fmt.Println("Signed up, with token", session)
	}
	name, err := s.signIn(ctx, email, session)
	if err == nil {
		fmt.Println("Signed in to", name)
	}
	return err
}

// openIDs uses one fixed database for as long as the process lives.
// A real application creates the table in a migration.
func openIDs(ctx context.Context, url string) (*client.IDs, error) {
	conn, err := pgx.Connect(ctx, url)
	if err == nil {
		_, err = conn.Exec(ctx, client.IDsSchema)
	}
	if err != nil {
		return nil, err
	}
	return client.NewIDs(conn, os.Getpid()%(client.MaxWorker+1))
}

func main() {
	file := flag.String("c", "shardstream.yaml", "the pipeline's configuration")
	root := flag.String("api", "http://127.0.0.1:8080", "the API's root")
	flag.Parse()
	if flag.NArg() != 1 {
		fmt.Fprintln(os.Stderr, "usage: signup [-c FILE] [-api URL] EMAIL")
		os.Exit(2)
	}
	if err := run(*file, *root, flag.Arg(0)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
