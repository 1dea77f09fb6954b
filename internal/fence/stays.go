package fence

// staysSQL is an SQL condition that holds only for keys which are the shard's, and are not moving.
func (r rule) staysSQL(utf8 string) (string, error) {
	if r.Held != nil {
		return "false", nil
	}
	base, err := ownerSQL(r.routing.Spec, r.routing.Shards, utf8)
	sql := base + " = " + literal(r.shard.Name)
	if move := r.routing.Move; move != nil && err == nil {
		base, err = ownerSQL(&move.Spec, move.Shards, utf8)
		sql += " AND " + base + " = " + literal(r.shard.Name)
	}
	return sql, err
}
