package config

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestParseTableName(t *testing.T) {
	for written, want := range map[string][3]string{
		`Orders`:           {"public", "Orders", "Orders"},
		`"public".orders`:  {"public", "orders", "orders"},
		`billing.invoices`: {"billing", "invoices", "billing.invoices"},
		`"My.Table"`:       {"public", "My.Table", `"My.Table"`},
		`"Sales"."Ünï"`:    {"Sales", "Ünï", "Sales.Ünï"},
		`"a""b".""""`:      {`a"b`, `"`, `"a""b".""""`},
	} {
		schema, relation, err := ParseTableName(written)
		require.NoError(t, err)
		require.Equal(t, want, [3]string{schema, relation, TableName(schema, relation)})
	}
	for _, written := range []string{
		``, `a.`, `.a`, `a.b.c`, `"a`, `a"b`, `"a"b`, `""`, "a\x00", strings.Repeat("x", 64),
	} {
		_, _, err := ParseTableName(written)
		require.Error(t, err, written)
	}
}

func FuzzParseTableName(f *testing.F) {
	f.Add(`"a""b".c`)
	f.Add(`public."x.y"`)
	f.Fuzz(func(t *testing.T, written string) {
		schema, relation, err := ParseTableName(written)
		if err != nil {
			return
		}
		schemaAgain, relationAgain, err := ParseTableName(TableName(schema, relation))
		require.NoError(t, err)
		require.Equal(t, [2]string{schema, relation}, [2]string{schemaAgain, relationAgain})
	})
}
