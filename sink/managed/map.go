package managed

// Map converts each item, such as each column to its SQL. The result is never nil, so its JSON is always an array.
func Map[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
