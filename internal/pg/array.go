package pg

import (
	"encoding/binary"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"
)

// TextArray builds a text[] parameter directly in Postgres's binary format. Given a slice, pgx would allocate for each
// element.
type TextArray struct {
	count    uint32
	elements []byte
}

// Grow makes room for a number of elements that have size bytes together.
func (a *TextArray) Grow(count, size int) { a.elements = slices.Grow(a.elements, 4*count+size) }

// Add appends an element. nil is NULL.
func (a *TextArray) Add(text []byte) {
	size := uint32(len(text))
	if text == nil {
		size = ^uint32(0)
	}
	a.count, a.elements = a.count+1, append(binary.BigEndian.AppendUint32(a.elements, size), text...)
}

// AddString appends an element.
func (a *TextArray) AddString(text string) {
	a.count, a.elements = a.count+1, append(binary.BigEndian.AppendUint32(a.elements, uint32(len(text))), text...)
}

// AddEscaped is Add for an element that the statement reads through the encoding's UnescapeSQL.
func (a *TextArray) AddEscaped(encoding Encoding, text []byte) {
	if text == nil || encoding.IsUTF8() {
		a.Add(text)
	} else {
		a.AddString(encoding.Escape(string(text)))
	}
}

// Len counts the elements.
func (a *TextArray) Len() int { return int(a.count) }

// textArrayCodec lets a *TextArray be passed wherever a text[] is expected.
type textArrayCodec struct{ pgtype.Codec }

func (c textArrayCodec) PlanEncode(m *pgtype.Map, oid uint32, format int16, value any) pgtype.EncodePlan {
	if _, built := value.(*TextArray); built && format == pgtype.BinaryFormatCode {
		return c
	}
	return c.Codec.PlanEncode(m, oid, format, value)
}

func (textArrayCodec) Encode(value any, buf []byte) ([]byte, error) {
	a := value.(*TextArray)
	const dimensions, mayHaveNulls, lowerBound, headerBytes = 1, 1, 1, 20
	buf = slices.Grow(buf, headerBytes+len(a.elements))
	for _, field := range [...]uint32{dimensions, mayHaveNulls, pgtype.TextOID, a.count, lowerBound} {
		buf = binary.BigEndian.AppendUint32(buf, field)
	}
	return append(buf, a.elements...), nil
}

func registerTextArray(m *pgtype.Map) {
	builtin, _ := m.TypeForOID(pgtype.TextArrayOID)
	m.RegisterType(&pgtype.Type{Name: builtin.Name, OID: builtin.OID, Codec: textArrayCodec{builtin.Codec}})
}
