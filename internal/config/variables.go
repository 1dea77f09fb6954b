package config

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

const maxSecretBytes = 64 << 10

var (
	variableUse = regexp.MustCompile(`\$\$\{|\$\{(?:([A-Za-z_][A-Za-z0-9_]*|file:[^{}]+)\})?`)
	// unquotedVariable matches a variable with no character that would need quotes, other than its braces.
	unquotedVariable = regexp.MustCompile(`\$\{([^{}\s"',\[\]]*)\}`)

	restoreVariableBraces = strings.NewReplacer("\uFDD0", "{", "\uFDD1", "}").Replace
)

// hideVariableBraces lets a file say {url: ${URL}}. That is not YAML, in which a brace ends an unquoted value inside
// { } or [ ], so no parser accepts it. While the file is parsed, two Unicode noncharacters stand in for the braces.
func hideVariableBraces(source string) string {
	return unquotedVariable.ReplaceAllString(source, "$$\uFDD0${1}\uFDD1")
}

// expandVariables replaces each variable in a scalar, and tells whether all of them had values. What it puts in is
// never read again, as YAML or for more variables.
func (d *document) expandVariables(n *yaml.Node) (ok bool) {
	ok = true
	n.Value = variableUse.ReplaceAllStringFunc(restoreVariableBraces(n.Value), func(use string) string {
		if !ok {
			return ""
		}
		value, err := d.valueOf(use)
		if err != nil {
			d.addLine(n.Line, "%v", err)
		}
		ok = err == nil && d.grow(n.Line, len(value))
		return value
	})
	return ok
}

// valueOf reads ${NAME} from the environment and ${file:PATH} from a file. $${ is a literal ${.
func (d *document) valueOf(use string) (string, error) {
	name := strings.TrimSuffix(strings.TrimPrefix(use, "${"), "}")
	switch file, isFile := strings.CutPrefix(name, "file:"); {
	case use == "$${":
		return "${", nil
	case name == "":
		return "", errors.New("${ is not followed by a variable's name and }; " +
			"write ${NAME} or ${file:PATH}, or $${ for a literal ${")
	case isFile:
		return readSecret(d.resolvePath(file))
	}
	value, ok := os.LookupEnv(name)
	if !ok {
		return "", fmt.Errorf("environment variable %s is not set; export it, or write $${ for a literal ${", name)
	}
	return value, nil
}

// readSecret reads a file without the line ending that echo and editors add.
func readSecret(file string) (string, error) {
	data, err := readAtMost(file, maxSecretBytes+1)
	if err != nil {
		return "", fmt.Errorf("%w; correct the path in ${file:PATH}", err)
	}
	if len(data) > maxSecretBytes {
		return "", fmt.Errorf("%s is larger than %d KiB; name a file that holds only the value",
			file, maxSecretBytes>>10)
	}
	return strings.TrimSuffix(strings.TrimSuffix(string(data), "\n"), "\r"), nil
}
