package broker

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestABatchThatIsMadeOfOthersEqualsOneThatWasAppendedTo(t *testing.T) {
	whole, combined, part := NewBatch(), NewBatch(), NewBatch()
	var headers Headers
	// A record's place takes a second byte from 64 on, and a third from 8,192 on.
	for i := range 9000 {
		headers.Reset()
		headers.Add("position", fmt.Append(nil, i))
		value := []byte(strings.Repeat("x", i%70))
		whole.Append(nil, value, &headers)
		part.Append(nil, value, &headers)
		if i%7 == 0 || i == 8999 {
			combined.appendBatch(part)
			part = NewBatch()
		}
	}
	require.Equal(t, whole.count, combined.count)
	require.Equal(t, whole.records, combined.records)
}
