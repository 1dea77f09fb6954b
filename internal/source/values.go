package source

import (
	"context"
	"fmt"
	"sync"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// This file has the SQL that turns a value's published text into the column's type, and back. All statements that take
// keys or rows as text are built from it.

// ValueSQL converts an expression with a value's published text to the column's type.
func (c *Column) ValueSQL(text string) string { return c.inputSQL(text) + "::" + c.Cast }

// EqualsSQL is true where the column, under the given expression, has the value with a published text. It compares in
// the base type: Postgres has no equality for a domain over an enum, and a domain's check could refuse the text.
func (c *Column) EqualsSQL(column, text string) string {
	return fmt.Sprintf("%s::%s %s %s::%[2]s", column, c.baseCast(), c.Equals, c.inputSQL(text))
}

// AmongSQL is EqualsSQL for any element of an expression of type text[].
func (c *Column) AmongSQL(column, texts string) string {
	if c.Type.Array || c.Type.IsRescaled() {
		return fmt.Sprintf("%s::%s %s ANY (SELECT %s::%[2]s FROM unnest(%[5]s) wanted(wanted))",
			column, c.baseCast(), c.Equals, c.inputSQL("wanted.wanted"), texts)
	}
	return fmt.Sprintf("%s::%s %s ANY (%s::%[2]s[])", column, c.baseCast(), c.Equals, texts)
}

// ContainsSQL is EqualsSQL for any element of a column that is an array.
func (c *Column) ContainsSQL(column, text string) string {
	return fmt.Sprintf("%s::%s @> ARRAY[%s]::%[2]s", column, c.baseCast(), c.inputSQL(text))
}

// TextSQL is the published text of an expression of a key column's type. It is empty for NULL.
func (c *Column) TextSQL(value string) string {
	if c.Type.IsRescaled() {
		value = fmt.Sprintf("round(%s::money::numeric * 1e%d, %d)",
			value, schema.CentDigits-c.Type.MoneyDigits(), c.Type.MoneyDigits())
	}
	return "format('%s', " + value + ")"
}

// inputSQL undoes schema.Type.Rescale, by moving the point of each amount to before its last two digits.
func (c *Column) inputSQL(text string) string {
	if !c.Type.IsRescaled() {
		return text
	}
	return `regexp_replace(regexp_replace(replace(` + text + `, '.', ''), '\d+(?=[,}]|$)', '00\&', 'g'), ` +
		`'\d\d(?=[,}]|$)', '.\&', 'g')`
}

func (c *Column) baseCast() string {
	if c.BaseCast != "" {
		return c.BaseCast
	}
	return c.Cast
}

// underlyingSQL gives, for each type in $1, the type under it if it is a domain, and whether it is built from money.
const underlyingSQL = `
WITH RECURSIVE part(root, oid, is_base) AS (
	SELECT oid, oid, true FROM unnest($1::oid[]) oid
	UNION
	SELECT root, below.oid, is_base AND below.oid = typbasetype
	FROM part JOIN pg_type t USING (oid), LATERAL (
		SELECT unnest(ARRAY[typbasetype, typelem])
		UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
		UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)) below(oid)
	WHERE below.oid <> 0)
SELECT root, coalesce(min(format_type(oid, -1)) FILTER (WHERE is_base AND typbasetype = 0 AND oid <> root), ''),
       bool_or(oid = 'money'::regtype)
FROM part JOIN pg_type USING (oid) GROUP BY root`

// completeTypes sets each column's BaseCast and HoldsMoney, the decimals of its money and the folding of its citext.
// oids are the columns' types.
func (s *Shard) completeTypes(ctx context.Context, shapes map[uint32]*Shape, oids []uint32) error {
	type underlying struct {
		OID        uint32
		Cast       string
		HoldsMoney bool
	}
	found, err := pg.All[underlying](ctx, s.pool, underlyingSQL, oids)
	if err != nil {
		return fmt.Errorf("read types: %w", err)
	}
	types, digits := make(map[uint32]underlying, len(found)), -1
	for _, t := range found {
		types[t.OID] = t
		if t.HoldsMoney && digits < 0 {
			if digits, err = s.moneyDigits(ctx, 0); err != nil {
				return err
			}
		}
	}
	folding := sync.OnceValues(func() (string, error) {
		return pg.Value[string](ctx, s.pool, foldingSQL, []byte("ÉΣ"))
	})
	for _, shape := range shapes {
		for i := range shape.Columns {
			c := &shape.Columns[i]
			c.BaseCast, c.HoldsMoney = types[c.TypeOID].Cast, types[c.TypeOID].HoldsMoney
			if c.HoldsMoney {
				shape.MoneyDigits, c.Type = &digits, c.Type.WithMoneyDigits(digits)
			}
			if c.Type.IsCitext() {
				if shape.Folding, err = folding(); err != nil {
					return fmt.Errorf("read how citext compares: %w", err)
				}
			}
		}
	}
	return nil
}

// foldingSQL gives schema.Column.Folding, by lowering an I, an É, and a sigma that ends a word. A citext follows the
// database's default collation. In an encoding other than UTF-8, only the locale's name can tell.
const foldingSQL = `
SELECT CASE WHEN lower('I') <> 'i' THEN 'turkish'
            WHEN getdatabaseencoding() <> 'UTF8' THEN CASE WHEN datctype IN ('C', 'POSIX') THEN 'ascii' ELSE '' END
            ELSE CASE encode(convert_to(lower(convert_from($1, getdatabaseencoding()) COLLATE "default"),
                                        'UTF8'), 'hex')
                 WHEN 'c3a9cf83' THEN '' WHEN 'c3a9cf82' THEN 'full' ELSE 'ascii' END END
FROM pg_database WHERE datname = current_database()`
