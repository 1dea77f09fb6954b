package pg_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/pg"
)

func openEncoded(t *testing.T, encoding pg.Encoding) *pgxpool.Pool {
	db := stacktest.Database(t, stacktest.Postgres(t), stacktest.Encoding(string(encoding)))
	pool, err := pg.Open(db.URL, 1, nil)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// endingIn lists the codes that have a prefix, and then one byte from least to most.
func endingIn(least, most byte, prefixes ...string) (codes [][]byte) {
	for _, prefix := range prefixes {
		for last := int(least); last <= int(most); last++ {
			codes = append(codes, append([]byte(prefix), byte(last)))
		}
	}
	return codes
}

func TestDecodedTextAgreesWithPostgresAndLeadsBackToItsBytes(t *testing.T) {
	for encoding, codes := range map[pg.Encoding][][]byte{
		"WIN1252":      endingIn(0x80, 0xff, ""),
		"LATIN3":       endingIn(0x80, 0xff, ""),
		"EUC_JP":       append(endingIn(0xa1, 0xfe, "\xa2", "\xad", "\x8f\xf3"), endingIn(0xa1, 0xdf, "\x8e")...),
		"EUC_JIS_2004": endingIn(0xa1, 0xfe, "\xa4"),
		"EUC_TW":       endingIn(0xa1, 0xfe, "\xc2", "\x8e\xa1\xc4", "\x8e\xa2\xf2"),
	} {
		t.Run(string(encoding), func(t *testing.T) {
			ctx, pool := t.Context(), openEncoded(t, encoding)
			decoder, substituted := pg.NewDecoder(pool, encoding), 0
			for _, code := range codes {
				value := []byte(`\x` + string(code) + `\201` + string(code))
				text, lossy, err := decoder.Decode(ctx, value)
				require.NoError(t, err)
				sent, err := pg.Value[string](ctx, pool, `SELECT convert_from($1, getdatabaseencoding())`, value)
				require.Equal(t, pg.Is(err, pg.UntranslatableCharacter), pg.HasSubstitute(string(text)), "%x", code)
				if err == nil {
					require.Equal(t, sent, string(text))
				} else {
					substituted++
				}
				stored, err := pg.Value[[]byte](ctx, pool, "SELECT "+pg.BytesSQL(encoding.UnescapeSQL("$1::text")),
					encoding.Escape(string(text)))
				require.NoError(t, err)
				require.Equal(t, lossy, string(stored) != string(value), "%x", code)
			}
			require.NotZero(t, substituted)
		})
	}
}

func TestALongValueIsDecodedAndItsCharactersAreRemembered(t *testing.T) {
	pool := openEncoded(t, "WIN1252")
	decoder := pg.NewDecoder(pool, "WIN1252")
	for range 2 {
		text, _, err := decoder.Decode(t.Context(), []byte(strings.Repeat("\xe9", 30_000)+"\x81\x80"))
		require.NoError(t, err)
		require.Equal(t, strings.Repeat("é", 30_000)+"\U000F0081€", string(text))
		pool.Close()
	}
	_, _, err := decoder.Decode(t.Context(), []byte("\xe8"))
	require.ErrorContains(t, err, "convert text from WIN1252")
}

func TestAnEscapedKeyIsFoundByItsIndex(t *testing.T) {
	const encoding = pg.Encoding("WIN1252")
	ctx, pool := t.Context(), openEncoded(t, encoding)
	require.NoError(t, pg.Exec(ctx, pool, `SET enable_seqscan = off;
		CREATE TABLE public.t (a text UNIQUE, b text COLLATE "POSIX" UNIQUE)`))
	for _, column := range []string{"a", "b"} {
		plan, err := pg.Column[string](ctx, pool,
			"EXPLAIN SELECT FROM public.t WHERE "+column+" = "+encoding.UnescapeSQL("$1::text")+"::text", "key")
		require.NoError(t, err)
		require.Contains(t, strings.Join(plan, "\n"), "Index Cond")
	}
}
