package capture

import (
	"context"
	"fmt"

	"github.com/jackc/pglogrepl"
)

// The walsender of a database that is not in UTF-8 sends that database's own bytes. This file decodes the parts of its
// messages that capture uses, and so never an excluded column. See pg.Encoding.

// decodeRow decodes s.message in place, and notes in the relation's headers whether the new row is lossy.
func (s *stream) decodeRow(ctx context.Context, r *relation) (err error) {
	m := &s.message
	if r.signals && len(m.new) == 1 {
		m.new[0], _, err = s.decoder.Decode(ctx, m.new[0])
		return err
	}
	if r.shape == nil || s.skipping {
		return nil
	}
	s.lossyKey = false
	// The new row is last, so its result is the one that stays.
	for _, values := range [][][]byte{m.key, m.old, m.new} {
		r.headers.lossy = false
		for i := 0; len(values) == r.width && i < len(r.places); i++ {
			text, lossy, err := s.decoder.Decode(ctx, values[r.places[i]])
			if err != nil {
				return fmt.Errorf("table %s: %w", r.shape.Label(), err)
			}
			values[r.places[i]], r.headers.lossy = text, r.headers.lossy || lossy
			s.lossyKey = s.lossyKey || lossy && r.shape.IsKey(r.message.Columns[r.places[i]].Name)
		}
	}
	return nil
}

// decodeNames decodes a Relation message in place.
func (s *stream) decodeNames(ctx context.Context, message *pglogrepl.RelationMessage) error {
	if s.decoder == nil {
		return nil
	}
	names := []*string{&message.Namespace, &message.RelationName}
	for _, column := range message.Columns {
		names = append(names, &column.Name)
	}
	for _, name := range names {
		text, _, err := s.decoder.Decode(ctx, []byte(*name))
		if err != nil {
			return err
		}
		*name = string(text)
	}
	return nil
}
