// Package seq has the functions on slices that package slices lacks.
package seq

import (
	"cmp"
	"slices"
)

// Map lists what a function makes of each item. The list is never nil, so as a parameter in SQL it is never NULL.
func Map[Item, Result any](items []Item, convert func(Item) Result) []Result {
	results := make([]Result, len(items))
	for i, item := range items {
		results[i] = convert(item)
	}
	return results
}

// Filter returns a copy with the items that wanted accepts, or nil if there are none.
func Filter[Item any](items []Item, wanted func(Item) bool) (kept []Item) {
	for _, item := range items {
		if wanted(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// Group puts items with equal keys together, in the order in which each key first appears.
func Group[Item any, Key comparable](items []Item, key func(Item) Key) (groups [][]Item) {
	index := map[Key]int{}
	for _, item := range items {
		i, known := index[key(item)]
		if !known {
			i, index[key(item)], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], item)
	}
	return groups
}

// Find returns the first item that wanted accepts, or the zero value.
func Find[Item any](items []Item, wanted func(Item) bool) (found Item) {
	if i := slices.IndexFunc(items, wanted); i >= 0 {
		return items[i]
	}
	return found
}

// AppendNew appends an item unless the list has it.
func AppendNew[Item comparable](items []Item, item Item) []Item {
	if slices.Contains(items, item) {
		return items
	}
	return append(items, item)
}

// Distinct returns a sorted copy that has each item once, or nil if there is none.
func Distinct[Item cmp.Ordered](items []Item) []Item {
	return slices.Compact(slices.Sorted(slices.Values(items)))
}

// Set maps each item to true.
func Set[Item comparable](items []Item) map[Item]bool {
	set := make(map[Item]bool, len(items))
	for _, item := range items {
		set[item] = true
	}
	return set
}
