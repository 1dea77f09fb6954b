// Package placement decides which shard owns a shard key. It does no I/O and imports only the standard library, so an
// application can route its queries with the same code as the pipeline.
//
// A key is always the text that Postgres prints for the value: "42", "-7", or a lower-case uuid with hyphens.
//
// # A fixed placement
//
// A [Spec] is what the configuration file has under the key placement: a ring, a modulo or ranges, and a directory of
// exceptions. Compile it once with [New], and share the result between goroutines:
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
// it is still written on the old one. GET /v1/placement returns the present state as a [Routing]. Decode it, compile
// it, and ask separately for reads and for writes:
//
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
// A shard refuses a write to a key that has moved away, and the transaction does not commit. [AsNotOwner] recognises
// that error and names the new owner. Run the transaction again there, and fetch the Routing again.
//
// The package gsi/client does all of this for an application that uses pgx.
//
// To read the source, start with placement.go, and then routing.go.
package placement
