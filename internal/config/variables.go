package config

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
)

var variableUse = regexp.MustCompile(`\$\$\{|\$\{(?:([A-Za-z_][A-Za-z0-9_]*|file:[^{}]+)\})?`)

// expandVariables replaces ${NAME} from the environment, ${file:PATH} from a file and $${ with ${. What it
// puts in is not read again. It stops once the result is longer than limit.
func expandVariables(text, dir string, limit int) (string, error) {
	var expanded strings.Builder
	rest := text
	for expanded.Len() <= limit {
		match := variableUse.FindStringSubmatchIndex(rest)
		if match == nil {
			return expanded.String() + rest, nil
		}
		expanded.WriteString(rest[:match[0]])
		switch {
		case rest[match[0]:match[1]] == "$${":
			expanded.WriteString("${")
		case match[2] < 0:
			return "", errors.New("${ is not followed by a variable's name and }; write ${NAME} or ${file:PATH}, or $${ for a literal ${")
		case strings.HasPrefix(rest[match[2]:], "file:"):
			secret, err := readSecret(dir, strings.TrimPrefix(rest[match[2]:match[3]], "file:"))
			if err != nil {
				return "", err
			}
			expanded.WriteString(secret)
		default:
			name := rest[match[2]:match[3]]
			value, ok := os.LookupEnv(name)
			if !ok {
				return "", fmt.Errorf("environment variable %s is not set; export it, or write $${ for a literal ${", name)
			}
			expanded.WriteString(value)
		}
		rest = rest[match[1]:]
	}
	return expanded.String(), nil
}
