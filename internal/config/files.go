package config

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// resolvePath makes a path that the document gives relative to the document's folder.
func (d *document) resolvePath(file string) string {
	if file == "" || filepath.IsAbs(file) {
		return file
	}
	return filepath.Join(d.dir, file)
}

func readAtMost(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, limit))
}

// decodeText gives a file as UTF-8, with no byte order mark and with \n for every line ending.
func decodeText(data []byte, r *report) string {
	text, _, err := transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), data)
	if err != nil {
		r.addLine(1+bytes.Count(text, []byte("\n")), "the text is not UTF-8; save the file as UTF-8")
		return ""
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))
}
