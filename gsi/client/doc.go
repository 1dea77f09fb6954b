// Package client is the application's side of Shardstream. It finds rows by a key other than the shard key,
// keeps such keys unique, and sends each query to the right shard. It imports nothing of Kafka, Elasticsearch or
// ClickHouse. The program in the folder signup uses all of it.
//
// # Look a key up
//
// A [Client] calls the HTTP API. Each [Match] says on which shard a row is, and gives its primary key:
//
//	api := client.New("http://127.0.0.1:8080", client.Options{Bearer: os.Getenv("SHARDSTREAM_TOKEN")})
//	page, err := api.Lookup(ctx, "orders_by_email", client.Key{"ann@example.com"}, client.Query{})
//
// A [Result] is one page. It has all of the key's rows only if Complete is set and Next is empty. An index that is
// loading or behind gives the matches that it has, with Complete unset, or [ErrIncomplete] if it has none.
// [Client.All] makes both checks for you.
//
// # Route by shard key
//
// A [Router] has a pool for each shard, and follows the placement as tenants move. The pipeline's configuration must
// have a placement. Give the router the application's own logins:
//
//	shards := map[string]client.Shard{"s1": {URL: os.Getenv("S1_URL")}, "s2": {URL: os.Getenv("S2_URL")}}
//	router, err := client.NewRouter(ctx, api, client.RouterOptions{Shards: shards})
//	token, err := router.Write(ctx, "42", func(tx pgx.Tx) error { ... })
//
// # Read your writes
//
// The index is asynchronous, so it may not yet have a row that has just committed. A [Token] names a write.
// Given one, a lookup waits until the index has that write, and [Router.Read] picks a server that has it:
//
//	page, err := api.Lookup(ctx, index, key, client.Query{After: []client.Token{token}})
//
// # Keep a key unique
//
// Two shards cannot share a unique constraint. Instead, reserve the key with [Client.Claim], write the row,
// and call [Claim.Check] in the same transaction. At most one of the rows that want a key then commits.
// A claim names its row before the row exists, so take the row's primary key from [IDs] or the like.
package client
