package source

import (
	"context"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// decoders stays empty for a shard in UTF-8. See pg.Encoding.
type decoders struct {
	mu sync.Mutex
	// pool is apart from the shard's, whose connections may all be reading rows that wait to be decoded.
	pool *pgxpool.Pool
	// byEncoding has more than one only if the database is replaced while this process runs.
	byEncoding map[pg.Encoding]*pg.Decoder
}

// Decoder returns the decoder for bytes that the shard has sent, or nil if they are UTF-8.
func (s *Shard) Decoder(encoding pg.Encoding) (_ *pg.Decoder, err error) {
	if encoding.IsUTF8() {
		return nil, nil
	}
	d := &s.decoders
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.pool == nil {
		settings := s.pool.Config()
		settings.MinConns, settings.MinIdleConns, settings.MaxConns = 0, 0, 1
		if d.pool, err = pgxpool.NewWithConfig(context.Background(), settings); err != nil {
			return nil, err
		}
		d.byEncoding = map[pg.Encoding]*pg.Decoder{}
	}
	if d.byEncoding[encoding] == nil {
		d.byEncoding[encoding] = pg.NewDecoder(d.pool, encoding)
	}
	return d.byEncoding[encoding], nil
}

func (d *decoders) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.pool != nil {
		pg.Close(d.pool)
	}
}

// Encoding is that of the relation's database.
func (s *Shape) Encoding() pg.Encoding { return pg.EncodingNamed(s.facts.Encoding) }

// decode replaces the values of a row from selectList by their text. lossy is set if one of them would not be written
// back as the same bytes.
func (s *Shape) decode(ctx context.Context, decoder *pg.Decoder, row schema.Tuple) (lossy bool, _ error) {
	for i := range row {
		text, inexact, err := decoder.Decode(ctx, row[i])
		if err != nil {
			return false, fmt.Errorf("table %s: %w", s.Label(), err)
		}
		row[i], lossy = text, lossy || inexact
	}
	return lossy, nil
}

// LossyText is the refusal to move a row whose bytes would change on the way.
func LossyText(table string, encoding pg.Encoding) Problem {
	return Problem{
		Cause: fmt.Sprintf("a moving row of table %s has a character with two codes in %s, and would arrive with "+
			"the other one", table, encoding),
		Fix: "cancel the move, and set each text column c to convert_from(convert_to(c, 'UTF8'), 'UTF8') first",
	}
}

// explainName adds the fix to a failed read of the catalogue, whose text is left for the server to convert.
func explainName(err error) error {
	if !pg.Is(err, pg.UntranslatableCharacter) {
		return err
	}
	return fmt.Errorf("%w: rename the schema, table, column, type or enum label that has this character", err)
}
