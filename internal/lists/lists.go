// Package lists has the operations on slices that the standard library lacks. None changes an item of its arguments.
package lists

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Map converts each item. The result is never nil, so it is an array in JSON and in SQL.
func Map[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

// FlatMap converts each item to any number of others.
func FlatMap[T, U any](items []T, convert func(T) []U) []U {
	return slices.Concat(Map(items, convert)...)
}

// Join converts each item to text, and puts the separator between them.
func Join[T any](items []T, separator string, convert func(T) string) string {
	return strings.Join(Map(items, convert), separator)
}

// Abridged joins the first few names, and counts the rest.
func Abridged(names []string) string {
	const few = 4
	if len(names) > few+1 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
	}
	return strings.Join(names, ", ")
}

// Filter gives the items to keep.
func Filter[T any](items []T, keep func(T) bool) (kept []T) {
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// AppendNew is append for the items that the list does not have yet. It suits short lists.
func AppendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// Group gives the items of each key, in their order.
func Group[T any, K comparable](items []T, key func(T) K) map[K][]T {
	groups := map[K][]T{}
	for _, item := range items {
		k := key(item)
		groups[k] = append(groups[k], item)
	}
	return groups
}

// Set is true for each of the items.
func Set[T comparable](items []T) map[T]bool {
	set := make(map[T]bool, len(items))
	for _, item := range items {
		set[item] = true
	}
	return set
}

// Union gives the items of all lists, sorted and each once.
func Union[T cmp.Ordered](all ...[]T) []T {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(all...))))
}

// Keys gives a map's keys, sorted.
func Keys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
