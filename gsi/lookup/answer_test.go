package lookup

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/gsi/internal/index"
)

// libraryAnswer is the shape in which encoding/json would write an answer to one key.
type libraryAnswer struct {
	Matches  []libraryMatch `json:"matches"`
	Complete bool           `json:"complete"`
	Lagging  []Lag          `json:"lagging,omitempty"`
	AsOf     string         `json:"as_of"`
	Next     *string        `json:"next"`
	Epoch    int64          `json:"epoch"`
}

type libraryMatch struct{ *Match }

// MarshalJSON passes the stored entry through. Decoding it into fields first would cost the library more still.
func (m libraryMatch) MarshalJSON() ([]byte, error) { return m.AppendJSON(make([]byte, 0, 256)), nil }

func marshalWithLibrary(a *Answer) ([]byte, error) {
	result := &a.Results[0]
	answer := libraryAnswer{
		Matches: make([]libraryMatch, len(result.Matches)), Complete: len(result.Lagging) == 0, Lagging: result.Lagging,
		AsOf: result.AsOf.UTC().Format("2006-01-02T15:04:05.000Z"), Epoch: a.Epoch,
	}
	for i := range result.Matches {
		answer.Matches[i].Match = &result.Matches[i]
	}
	return json.Marshal(answer)
}

func BenchmarkEncodingAnAnswer(b *testing.B) {
	for _, matches := range []int{1, DefaultLimit} {
		answer := &Answer{Epoch: 3, Results: []Result{{AsOf: time.Now()}}}
		for i := range matches {
			entry := fmt.Sprintf(`"shard_key":"42","key":{"merchant_id":"42","order_id":"%d"},`+
				`"include":{"status":"paid","total":"19.90"}`, i)
			answer.Results[0].Matches = append(answer.Results[0].Matches, Match{Shard: "s1", Entry: index.Entry(entry)})
		}
		expected, err := marshalWithLibrary(answer)
		require.NoError(b, err)
		require.Equal(b, string(expected), string(answer.AppendSingle(nil)))

		b.Run(fmt.Sprintf("matches=%d/own", matches), func(b *testing.B) {
			for b.Loop() {
				answer.AppendSingle(make([]byte, 0, 512))
			}
		})
		b.Run(fmt.Sprintf("matches=%d/library", matches), func(b *testing.B) {
			for b.Loop() {
				_, _ = marshalWithLibrary(answer)
			}
		})
	}
}
