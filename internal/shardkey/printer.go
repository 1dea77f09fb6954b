// Package shardkey judges a caller's shard key by its value. A placement hashes and compares the text that Postgres
// prints, so 07 or an upper-case uuid would be placed apart from the rows that it names.
//
// Start with Printer.Print, in printer.go.
package shardkey

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"golang.org/x/sync/singleflight"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// maxKeyBytes is the same limit as for a lookup's key.
const maxKeyBytes = 64 << 10

// Printer converts keys to the text that Postgres prints for the shard key's type. It is safe for concurrent use.
type Printer struct {
	config *config.Config
	shards source.Shards

	known   atomic.Pointer[keyTypes]
	reading singleflight.Group
}

// NewPrinter asks the shards for the type when it is first needed.
func NewPrinter(cfg *config.Config, shards source.Shards) *Printer {
	return &Printer{config: cfg, shards: shards}
}

// Print converts the keys, in order. The error is a blame.Usage if one is no value of the type. takes is the kind of
// key that the placement takes, which stands in for the type while no shard tells it.
func (p *Printer) Print(ctx context.Context, keys []string, takes placement.KeyType) ([]string, error) {
	printed := make([]string, len(keys))
	var values []string
	var places []int
	for i, key := range keys {
		switch {
		case len(key) > maxKeyBytes || !isText(key):
			return nil, blame.Usagef("a key must be UTF-8 without NUL, of at most %d bytes", maxKeyBytes)
		case p.config.IsTenantSchema(key):
			printed[i] = key
		default:
			values, places = append(values, key), append(places, i)
		}
	}
	if len(values) == 0 {
		return printed, nil
	}
	values, err := p.printValues(ctx, values, takes)
	for i, value := range values {
		printed[places[i]] = value
	}
	return printed, err
}

// printValues reads each key as each of the tables' types, which can differ, as int and bigint do. A key has to be a
// value of one of them, and those that accept it must print it alike.
func (p *Printer) printValues(ctx context.Context, keys []string, takes placement.KeyType) ([]string, error) {
	known := p.types(ctx)
	if len(known.types) == 0 {
		return printUntyped(keys, takes, known.err)
	}
	readings := make([][]*string, len(known.types))
	for t, keyType := range known.types {
		var err error
		if readings[t], err = p.printAs(ctx, keyType, keys, known.shard); err != nil {
			return nil, err
		}
	}
	printed := make([]string, len(keys))
	for i, key := range keys {
		var accepted *keyType
		for t, keyType := range known.types {
			switch text := readings[t][i]; {
			case text == nil:
			case accepted == nil:
				printed[i], accepted = *text, keyType
			case *text != printed[i]:
				return nil, blame.Usagef("key %.100q is %.100q in %v, and %.100q in %v: "+
					"write it as both print it, or give the shard keys one type",
					key, printed[i], accepted, *text, keyType)
			}
		}
		if accepted == nil {
			return nil, blame.Usagef("key %.100q is no value of %v", key, known.types[0])
		}
	}
	return printed, nil
}

// printUntyped is for a shard key of unknown type. It refuses the keys whose text could depend on it.
func printUntyped(keys []string, takes placement.KeyType, whyUnknown error) ([]string, error) {
	printed := make([]string, len(keys))
	for i, key := range keys {
		printed[i] = key
		for kind, parse := range parsers {
			switch text, ok := parse(key); {
			case !ok || text == key:
			case kind == takes:
				printed[i] = text
			case takes == placement.Text:
				return nil, fmt.Errorf("key %q stands for %s if the shard key is of type %s, which is not known: %w",
					key, text, kind, whyUnknown)
			}
		}
	}
	return printed, nil
}

func isText(key string) bool { return utf8.ValidString(key) && !strings.Contains(key, "\x00") }
