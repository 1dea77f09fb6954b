package schema

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Topics outlive releases, so the file is never regenerated: other bytes need another Format.
func TestFormatOneKeepsItsBytes(t *testing.T) {
	table, tuple, origin := sample(t)
	var got []byte
	line := func(name string, value []byte) { got = fmt.Appendf(got, "%s\t%s\n", name, value) }
	line(HeaderTable, table.JSON())
	line(HeaderSchema, []byte(table.Version()))
	line(HeaderPosition, AppendPosition(nil, "a", Position{Era: 1, Commit: 0x1_016B3748, Ordinal: 2, Part: 3}))
	line(HeaderPiece, Piece{Index: 1, Count: 3, Checksum: 1<<32 - 1}.Append(nil))
	line(HeaderBackfill, table.AppendChange(nil, Read, nil, tuple, origin))
	line("create", table.AppendChange(nil, Create, nil, tuple, origin))
	line("update", table.AppendChange(nil, Update, tuple, tuple, origin))
	line("delete", table.AppendChange(nil, Delete, tuple, nil, origin))
	line("identity", table.AppendTupleIdentity(nil, Tuple{[]byte("7"), []byte(`a:b\c`)}))
	for _, control := range []Control{
		{Era: &Era{}},
		{Era: &Era{Fork: 4096, Drained: true}},
		{Progress: &Progress{Beat: 5, Time: time.Unix(1_700_000_000, 0).UTC(), Partitions: 8, Awaited: true}},
		{
			Begin: &Begin{
				Backfill: 2, Scope: Scope{Table: "orders", Keys: []string{"7"}, Target: "gsi", IfMissing: true},
				Schema: table.Version(),
			},
		},
		{Sweep: &Sweep{Backfill: 2}},
		{Truncate: &Truncate{Table: "orders"}},
		{
			Gap: &Gap{
				Table: "orders", Rows: true, Columns: []string{"total"}, Schema: table.Version(),
				Problem: "make it logged",
			},
		},
	} {
		data, err := json.Marshal(control)
		require.NoError(t, err)
		line(HeaderControl, data)
	}
	want, err := os.ReadFile("testdata/format1.tsv")
	require.NoError(t, err)
	require.Equal(t, string(want), string(got))
}
