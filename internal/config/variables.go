package config

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
)

// Braces end a plain value inside { } or [ ], so YAML would refuse {url: ${URL}}. Until it is
// parsed, a variable's braces are swapped for two noncharacters, which Unicode keeps for such use.
const (
	maskedOpen  = "\uFDD0"
	maskedClose = "\uFDD1"
)

var (
	bracedText   = regexp.MustCompile(`\$\{([^{}\s"',\[\]]*)\}`)
	variableUse  = regexp.MustCompile(`\$\$\{|\$\{(?:([A-Za-z_][A-Za-z0-9_]*)\})?`)
	maskReverser = strings.NewReplacer(maskedOpen, "{", maskedClose, "}")
)

func maskVariables(source string) string {
	return bracedText.ReplaceAllString(source, "$$"+maskedOpen+"${1}"+maskedClose)
}

func unmaskVariables(masked string) string { return maskReverser.Replace(masked) }

// expandVariables replaces ${NAME} from the environment and $${ with ${. What it puts in is
// not read again. It stops once the result is longer than limit.
func expandVariables(masked string, limit int) (string, error) {
	var expanded strings.Builder
	rest := unmaskVariables(masked)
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
			return "", errors.New("${ is not followed by a variable's name and }; write ${NAME}, or $${ for a literal ${")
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
