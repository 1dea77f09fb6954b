package index

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzNormalisingTwiceChangesNothing(f *testing.F) {
	for _, seed := range []string{
		"", " Ann@Example.com\u00a0", "Rene\u0301", "J\u030c", "\u0130", "I\u0307", "\u2000a",
	} {
		f.Add(seed, true, true, true)
	}
	f.Fuzz(func(t *testing.T, text string, trim, lower, nfc bool) {
		n := normalizers{trim: trim, lower: lower, nfc: nfc}
		if once := string(n.apply([]byte(text))); utf8.ValidString(text) && !strings.Contains(text, "\x00") {
			require.Equal(t, once, string(n.apply([]byte(once))))
		}
	})
}
