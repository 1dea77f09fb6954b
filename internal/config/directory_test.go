package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func parseWithDirectory(t *testing.T, rule, csv string) (*Config, error) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "moved.csv"), []byte(csv), 0o600))
	return Parse(with("placement: {"+rule+", directory: moved.csv}"), dir)
}

func TestDirectoryFileAsPeopleSaveIt(t *testing.T) {
	for name, csv := range map[string]string{
		"clean":             "4920,s2\ncửa,s1\n",
		"header":            "merchant_id,shard\n4920,s2\ncửa,s1",
		"windows":           "\uFEFFKey;Shard\r\n4920;s2\r\ncửa;s1\r\n",
		"carriage returns":  "4920,s2\rcửa,s1\r",
		"tabs":              "4920\ts2\ncửa\ts1\n",
		"title and blanks":  "Moved tenants, May\n,,\nkey,shard,\n\n4920,s2,\n,,\ncửa,s1,\n",
		"spaces and quotes": " 4920 , s2 \n\"cửa\", \"s1\"\n",
		"other columns":     "note,shard,key\nbig,s2,4920\n,s1,cửa\n",
		"agreeing repeat":   "4920,s2\ncửa,s1\n4920,s2\n",
	} {
		c, err := parseWithDirectory(t, "ring: {}", csv)
		require.NoError(t, err, name)
		require.Equal(t, map[string]string{"4920": "s2", "cửa": "s1"}, c.Placement.Directory, name)
		owner, _ := c.Placer().Owner("4920")
		require.Equal(t, "s2", owner, name)
	}
}

func TestDirectoryFileFaults(t *testing.T) {
	for csv, want := range map[string]string{
		"1,shard9\n2,s1\n":                 `moved.csv:1: unknown shard "shard9"`,
		"Title\nkey,shard\n1,s1\n\n1,s2\n": `moved.csv:5: key "1" is on s2 here and on s1 in line 3`,
		"Title\n1,s1\n":                    "moved.csv:1: the row has an empty, missing or extra cell",
		"key,shard\n4,920,s1\n":            "moved.csv:2: the row has an empty, missing or extra cell",
		"id,tenant,shard\n1,2,s1\n":        "moved.csv:1: the header does not say which column",
		"1,s1\n\"2,s1\n":                   "moved.csv:2: not valid CSV",
		"1,s1\n9.0072E+15,s1\n":            `moved.csv:2: key "9.0072E+15" looks formatted`,
		"4,920;s1\n":                       `key "4,920" looks formatted`,
		"4920.0,s1\n":                      `key "4920.0" looks formatted`,
		"1,s1\ncaf\xe9,s1\n":               "moved.csv:2: the text is not UTF-8",
		"":                                 "moved.csv:1: the file is empty",
	} {
		_, err := parseWithDirectory(t, "ring: {}", csv)
		assert.ErrorContains(t, err, want)
	}
	_, err := parseWithDirectory(t, "modulo: {shards: [s1]}", "1,s1\n007,s2\n")
	require.ErrorContains(t, err, `moved.csv:2: "007" is not an integer`)
}

func FuzzParseDirectory(f *testing.F) {
	f.Add("Title\nkey;shard\n1;s1\n\"a;b\";s2\n")
	f.Add("1\ts1\n")
	f.Fuzz(func(t *testing.T, text string) {
		shards := []string{"s1", "s2"}
		for key, shard := range parseDirectory(text, shards, nil, &report{}) {
			require.NotEmpty(t, key)
			require.Contains(t, shards, shard)
		}
	})
}
