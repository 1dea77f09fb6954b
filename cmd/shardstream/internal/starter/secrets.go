package starter

import (
	"regexp"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/source"
)

func anyWord(alternatives string) *regexp.Regexp {
	return regexp.MustCompile(`(^|_)(` + alternatives + `)\d*(_|$)`)
}

var (
	// secretNumbers marks a secret even in a numeric column. secretTexts does not: a number of tokens is a count.
	secretNumbers = anyWord(`ssn|social_security|cvv|cvc|(card|cc)_(number|num|no)|credit_card|otp|totp|pin(_code)?$`)
	secretTexts   = anyWord(`[a-z]*(password|passwd|secret|token)(s|hash|key)?|pwd|pass_?(phrase|code|hash)|pw_?hash|` +
		`jwt|credentials?|salt|encrypted|crypted|ciphertext|iban|` +
		`(backup|recovery|verification|authorization)_codes?|` +
		`(api|access|private|signing|encryption|hmac|license|auth|session|master|hashed|app)_?keys?|` +
		`key_(hash|digest)|(request|extra|auth)_headers|auth_(config|data)|connection_string|dsn`)
	// aboutASecret matches the last word of columns that describe a secret and do not hold it, such as token_type.
	aboutASecret = oneOf(`ids?|at|on|by|type|kind|count|length|limit|usage|used|name|status|method|algorithm|version|` +
		`enabled|required|policy|expires|expiry|endpoint|url|uri|scopes?|prefix|brand|last4`)

	credentialTables = regexp.MustCompile(`(^|_)(token|secret|credential|password|password_reset|session_key|` +
		`(api|access|private|signing|encryption|secret|auth|ssh)_?key|authtoken|totp_?device|` +
		`(backup|recovery|access|authorization)_code|access_grant)$`)
	// describesACredential matches the last word of the columns that are safe to publish from a table of credentials.
	describesACredential = oneOf(`id|identifier|name|label|title|note|description|type|kind|status|scopes?|` +
		`provider|email|by`)

	// A web framework's sessions have an id that logs its bearer in, and contents in one column.
	sessionIDs      = oneOf(`id|sid|session_id`)
	sessionContents = oneOf(`payload|data|sess|session_data`)

	harmlessTypes = strings.Fields("bool date time timetz timestamp timestamptz interval float4 float8")
)

// looksSecret judges a column by its name and type. In a table of credentials, any text is a secret unless its
// name says otherwise, since there the secret is often called just key, value or data.
func looksSecret(c source.Column, amongCredentials bool) bool {
	name := snake(c.Name)
	switch {
	case len(c.Labels) > 0 || slices.Contains(harmlessTypes, c.Type.Name):
		return false
	case isNumber(c):
		return secretNumbers.MatchString(name) && (endsInMatch(secretNumbers, name) || lastWord(name) == "number")
	case strings.HasPrefix(name, "encrypted_") || strings.HasSuffix(name, "secret_url"):
		return true
	case amongCredentials && !describesACredential.MatchString(lastWord(name)):
		return true
	}
	named := secretNumbers.MatchString(name) || secretTexts.MatchString(name)
	return named && !aboutASecret.MatchString(lastWord(name))
}

// endsInMatch tells whether the words that match are the name's last, as in user_ssn and unlike otp_attempts.
func endsInMatch(words *regexp.Regexp, name string) bool {
	return strings.HasSuffix(name, words.FindString(name))
}

// secrets are the columns of a table that look like secrets.
type secrets struct {
	// leftOut are not published. inKey must be, because every change carries its row's key.
	leftOut, inKey []string
	// only lists the columns to publish, for a table of credentials. A column that it gains later stays on the shard.
	only []string
}

func holdsSession(c source.Column) bool { return sessionContents.MatchString(snake(c.Name)) }

func isSessionStore(t *table) bool {
	return lastWord(singular(t.relation)) == "session" && slices.ContainsFunc(t.columns(), holdsSession)
}

func findSecrets(t *table, shardKey string) (found secrets) {
	credentials := credentialTables.MatchString(singular(t.relation))
	sessions := isSessionStore(t)
	rest := []string{}
	for _, c := range t.columns() {
		ofSession := sessions && (isText(c) && sessionIDs.MatchString(snake(c.Name)) || holdsSession(c))
		secret := t.parents[c.Name].table == nil && (ofSession || looksSecret(c, credentials))
		switch {
		case c.Withheld:
		case t.inRowKey(c.Name) || c.Name == shardKey:
			if secret {
				found.inKey = append(found.inKey, c.Name)
			}
		case secret:
			found.leftOut = append(found.leftOut, c.Name)
		case t.streams(c.Name):
			rest = append(rest, c.Name)
		}
	}
	if credentials && len(found.leftOut) > 0 {
		found.only = rest
	}
	return found
}

// option is the key of the table's entry that leaves the secrets out, or "".
func (s secrets) option() string {
	switch {
	case s.only != nil:
		return "only: " + list(s.only)
	case len(s.leftOut) > 0:
		return "exclude: " + list(s.leftOut)
	}
	return ""
}
