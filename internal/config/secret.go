package config

import (
	"fmt"
	"path/filepath"
	"strings"
)

const maxSecretBytes = 64 << 10

// readSecret drops the line ending that echo and editors add.
func readSecret(dir, file string) (string, error) {
	if !filepath.IsAbs(file) {
		file = filepath.Join(dir, file)
	}
	data, err := readAtMost(file, maxSecretBytes+1)
	if err != nil {
		return "", fmt.Errorf("%w; correct the path in ${file:PATH}", err)
	}
	if len(data) > maxSecretBytes {
		return "", fmt.Errorf("%s is larger than %d KiB; name a file that holds only the value", file, maxSecretBytes>>10)
	}
	return strings.TrimSuffix(strings.TrimSuffix(string(data), "\n"), "\r"), nil
}
