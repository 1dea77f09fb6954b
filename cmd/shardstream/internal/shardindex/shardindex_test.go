package shardindex

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/source"
)

// predicates are as Postgres prints them, each with its Where as JSON, or nothing if it has none.
var predicates = map[string]string{
	`((a IS NOT NULL) AND (NOT "B c"))`:                        `{"B c":{"in":["false"]},"a":{"not":[null]}}`,
	`(a = ANY ('{1,2}'::integer[]))`:                           `{"a":{"in":["1","2"]}}`,
	`(a <> ALL (ARRAY['x'::text, ')'::text]))`:                 `{"a":{"not":["x",")"]}}`,
	`(a OPERATOR(public.=) 'X'::public.citext)`:                `{"a":{"in":["X"]}}`,
	`((a >= (0)::numeric) AND (a < 9.5))`:                      `{"a":{"gte":"0","lt":"9.5"}}`,
	`(a > '2030-01-01 00:00:00+00'::timestamp with time zone)`: `{"a":{"gt":"2030-01-01 00:00:00+00"}}`,
	`((a)::integer > 5)`:                                       "",
	`((a IS NULL) OR (b IS NULL))`:                             "",
	`(NOT (a AND b))`:                                          "",
	`(a = b)`:                                                  "",
	`((a + 1) > 2)`:                                            "",
	`(a ~~ 'x%'::text)`:                                        "",
	`is_live(a)`:                                               "",
	`((a = 1) AND (a = 2))`:                                    "",
	`(a IS DISTINCT FROM 1)`:                                   "",
	strings.Repeat("(", 100_000):                               "",
}

func TestAPredicateIsTranslatedExactlyOrNotAtAll(t *testing.T) {
	for predicate, expected := range predicates {
		index := translate(source.UniqueConstraint{Parts: []string{"a"}, Predicate: predicate})
		require.Equal(t, expected == "", index.Untranslated != "", "%.80s", predicate)
		if where, _ := json.Marshal(index.Part.Where); expected != "" {
			require.JSONEq(t, expected, string(where))
		}
	}
}

func FuzzAnyTextIsTranslatedWhollyOrNamed(f *testing.F) {
	for predicate := range predicates {
		f.Add(`lower(TRIM(BOTH FROM (a -> 'b'::text) #>> '{c,0}'::text[]))`, predicate[:min(len(predicate), 200)])
	}
	f.Fuzz(func(t *testing.T, part, predicate string) {
		index := translate(source.UniqueConstraint{Parts: []string{part}, Predicate: predicate})
		require.Len(t, index.Part.Columns, 1)
		require.True(t, index.Untranslated != "" || predicate == "true" || len(index.Part.Where) > 0)
	})
}
