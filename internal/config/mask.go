package config

import (
	"regexp"
	"strings"
)

// Stand-ins for punctuation, from the noncharacters that Unicode keeps for a program's own use.
const (
	maskedOpen  = "\uFDD0"
	maskedClose = "\uFDD1"
	maskedColon = "\uFDD2"
)

var (
	bracedVariable = regexp.MustCompile(`\$\{([^{}\s"',\[\]]*)\}`)
	unmasker       = strings.NewReplacer(maskedOpen, "{", maskedClose, "}", maskedColon, ":")
)

// mask hides from the parser the punctuation that would cut a plain value inside { }. YAML
// itself refuses {url: ${URL}}, and goccy/go-yaml wrongly splits {brokers: [host:9092]}.
func mask(source string) string {
	source = bracedVariable.ReplaceAllString(source, "$$"+maskedOpen+"${1}"+maskedClose)
	var masked strings.Builder
	afterQuote := false // a colon there needs no space to end a key, as in JSON
	for i, c := range source {
		if c == ':' && !afterQuote && i+1 < len(source) && !strings.ContainsRune(" \t\n,[]{}", rune(source[i+1])) {
			masked.WriteString(maskedColon)
		} else {
			masked.WriteRune(c)
		}
		afterQuote = c == '"' || c == '\'' || afterQuote && c == ' '
	}
	return masked.String()
}

func unmask(masked string) string { return unmasker.Replace(masked) }
