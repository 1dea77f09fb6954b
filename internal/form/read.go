package form

import (
	"context"
	"errors"
	"fmt"

	"github.com/shardstream/shardstream/internal/pg"
)

// MaxPrintedBytes limits the printed text of a caller's value, since a short spelling such as 1e99999 can have a long
// one.
const MaxPrintedBytes = 64 << 10

var (
	// ErrUnusual means that only a server can read the spelling.
	ErrUnusual = errors.New("only Postgres can read this spelling")
	// ErrInvalid is wrapped by the error for a spelling that Postgres refuses.
	ErrInvalid = errors.New("no value")
)

// Parse gives the printed text of one of the usual spellings.
func (f Form) Parse(spelling string) (printed string, known bool) {
	if f.IsText() {
		return spelling, true
	}
	if parse := kinds[f.Name].parse; parse != nil && !f.Array {
		return parse(spelling)
	}
	return "", false
}

// Read replaces each spelling by its printed text. It asks a Postgres server, in one statement, about those that Parse
// does not know. With a nil server it gives ErrUnusual instead.
func (f Form) Read(ctx context.Context, server pg.Querier, spellings ...*string) error {
	var unusual []string
	var places []*string
	for _, spelling := range spellings {
		if printed, known := f.Parse(*spelling); known {
			*spelling = printed
		} else {
			unusual, places = append(unusual, *spelling), append(places, spelling)
		}
	}
	switch {
	case len(unusual) == 0:
		return nil
	case server == nil:
		return ErrUnusual
	}
	printed, err := pg.Column[string](ctx, server, fmt.Sprintf(
		`SELECT left(format('%%s', given::%s), %d) FROM unnest($1::text[]) WITH ORDINALITY u(given, n) ORDER BY n`,
		f.typeSQL(), MaxPrintedBytes+1), unusual)
	const syntaxError, programLimit, tooComplex = "42601", "54000", "54001"
	if pg.IsDataException(err) || pg.Is(err, syntaxError, programLimit, tooComplex) {
		return fmt.Errorf("%w of type %s", ErrInvalid, f)
	}
	for i, text := range printed {
		if len(text) > MaxPrintedBytes {
			return fmt.Errorf("%w of type %s that prints in %d bytes", ErrInvalid, f, MaxPrintedBytes)
		}
		*places[i] = text
	}
	return pg.WithoutValues(err)
}

// typeSQL is quoted, so that it takes no default length, as char would.
func (f Form) typeSQL() string {
	sql := "text"
	if name := kinds[f.Name].sql; name != "" {
		sql = pg.Ident("pg_catalog", name)
	}
	if f.Array {
		return sql + "[]"
	}
	return sql
}
