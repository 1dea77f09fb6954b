package rig

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAFieldThatIsNotPrintedIsNamed(t *testing.T) {
	type output struct {
		Rows  int      `json:"rows"`
		Notes []Remark `json:"notes"`
	}
	for text, missing := range map[string][]string{
		`{"rows": 0, "notes": null, "other": 1}`:               nil,
		`{"rows": 0, "notes": [{"table": "", "reason": ""}]}`:  nil,
		`{"rows": 0, "notes": [{"table": "", "because": ""}]}`: {".notes[0].reason"},
		`{"Rows": 0, "notes": []}`:                             {".rows"},
		`null`:                                                 {".rows", ".notes"},
	} {
		var printed any
		require.NoError(t, json.Unmarshal([]byte(text), &printed))
		require.Equal(t, missing, missingFields(reflect.TypeFor[output](), printed, ""), text)
	}
}
