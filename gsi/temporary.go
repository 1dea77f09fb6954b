package gsi

import (
	"github.com/shardstream/shardstream/gsi/lookup"
	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/config"
)

// TEMPORARY
type (
	Store      = store.Store
	Duplicates = store.Duplicates
	Finder     = lookup.Finder
	Query      = lookup.Query
	BadQuery   = lookup.BadQuery
	Answer     = lookup.Answer
	Result     = lookup.Result
)

// TEMPORARY
const (
	DefaultTimeout = lookup.DefaultTimeout
	DefaultLimit   = lookup.DefaultLimit
)

// TEMPORARY
var (
	ErrNoIndex = lookup.ErrNoIndex
	NewFinder  = lookup.NewFinder
)

// OpenStore is TEMPORARY.
func OpenStore(cfg *config.Config, name string) (*Store, error) {
	all, err := store.Kind.Open(cfg, nil)
	for _, s := range all {
		if err == nil && s.Name() == "gsi."+name {
			return s.(*Store), nil
		}
	}
	return nil, err
}
