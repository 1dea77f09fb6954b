package schema

// Names lists every name by which the configuration may know the column: the present one, then the former ones.
func (c Column) Names() []string { return append([]string{c.Name}, c.Former...) }
