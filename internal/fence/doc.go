// Package fence makes a shard refuse writes to the keys that it does not own, and to its copies of reference tables.
//
// functions.go has the SQL functions that decide, and placement.go compiles a placement into them. triggers.go attaches
// them to the application's tables. plan.go compares a shard with the Goal that all shards must enforce, and says what
// is wrong and which statements put it right. Setup, status and the Keeper in a running process all use that one plan.
//
// Since the placement is compiled into the functions, a key that is not moving costs a hash and no query or lock. A
// writer of a moving key takes a shared advisory lock on the key's unit, and then reads the unit's row. A cutover takes
// that lock exclusively. So it waits for the transactions that have written to the unit, and blocks no writer of any
// other key.
package fence
