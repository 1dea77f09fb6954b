// Package placement decides which shard owns a shard key. It does no I/O and imports only the standard library, so an
// application can route its queries with the same code as the pipeline.
//
// A key is always the text that Postgres prints for the value: "42", "-7", or a lower-case uuid with hyphens.
//
// # A fixed placement
//
// A [Spec] is what the configuration file has under the key placement: a ring, a modulo or ranges, or one of those for
// each [Group], and a directory of exceptions. Compile it once with [New], and share the result between goroutines:
//
//	p, err := placement.New(placement.Spec{Ring: &placement.RingSpec{}}, []string{"s1", "s2"})
//	if err != nil {
//		return err
//	}
//	shard, ok := p.Owner("4920")
//
// If ok is false the placement has no shard for the key, and its rows belong to the shard that they are on.
//
// # Following moves
//
// Resharding changes the placement while the application runs, and for a time a key can be read on its new shard while
// it is still written on the old one. GET /v1/placement returns the present state as a [Routing]. Ask with the API's
// bearer token, decode and compile the answer, and ask separately for reads and for writes:
//
//	if response.StatusCode != http.StatusOK {
//		return errors.New(response.Status) // an error's body would decode as a Routing that places nothing
//	}
//	var routing placement.Routing
//	if err := json.NewDecoder(response.Body).Decode(&routing); err != nil {
//		return err
//	}
//	routes, err := routing.Compile()
//	if err != nil {
//		return err
//	}
//	readOn, ok := routes.ReadOwner("4920")
//	writeOn, ok := routes.WriteOwner("4920")
//
// # When the routing is out of date
//
// Begin each transaction with a call of require_owner, in the schema that [OwnerCheckSchema] names:
//
//	SELECT shardstream__app_shop.require_owner('4920')
//
// A shard refuses that call, and any row that is written, if the key has moved away. The transaction then does not
// commit. Without the call, an UPDATE or DELETE on the former owner could match no row, and so pass for a success.
// [AsNotOwner] recognises the refusal and names the new owner. Run the transaction again there, and fetch the Routing
// again.
//
// The package gsi/client does all of this for an application that uses pgx.
//
// To read the source, start with placement.go, and then routing.go.
package placement
