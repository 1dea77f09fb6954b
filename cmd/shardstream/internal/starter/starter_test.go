package starter

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

func TestSecretsAreToldByNameAndType(t *testing.T) {
	columns := map[bool][]string{
		true: {
			"password text", "passwordHash text", "encrypted_password varchar", "password_digest text", "APIKey text",
			"reset_password_token text", "client_secret text", "private_key bytea", "otp_backup_codes text", "ssn int4",
			"card_number int8", "credentials jsonb", "twoFactorSecret text", "stripe_api_key text", "apitoken text",
			"hashedpassword text", "password2 text", "secretkey text", "webhook_secret_url text",
		},
		false: {
			"email text", "total_tokens int4", "token_type text", "password_changed_at timestamptz",
			"api_key_id text", "secretary text", "tokenizer text", "otp_attempts int4", "public_key text",
			"has_password bool", "shipping text", "passenger text", "key text",
		},
	}
	for secret, all := range columns {
		for _, text := range all {
			name, typ, _ := strings.Cut(text, " ")
			assert.Equal(t, secret, looksSecret(source.Column{Name: name, Type: schema.Type{Name: typ}}, false), text)
		}
	}
}

func TestPasswordsStayOutOfTheFile(t *testing.T) {
	for _, url := range []string{
		"postgres://app:sesame@db/shop", "postgres://app@server:sesame@db/shop", "postgres://db/shop?password=sesame",
		"host=db password = sesame", "postgres://db/shop?sslpassword=sesame", "https://:sesame@search",
	} {
		options := Options{Shards: []string{url}, Store: url, Search: url, Analytics: url}
		file := options.render(&decision{})
		require.NotContains(t, file.Text, "sesame")
		require.Contains(t, file.Notes[0], "ANALYTICS_URL, G1_URL, S1_URL, SEARCH_URL")
	}
	plain := Options{Shards: []string{"postgres://app@db:5432/shop"}}
	require.Contains(t, plain.render(&decision{}).Text, plain.Shards[0])
}

// Whatever a table and its columns are called, the file must name them and nothing else.
func FuzzNamesSurviveTheFile(f *testing.F) {
	names := []string{"users", "null", "a.b", "a*", `say "hi"`, "${HOME}", "$${x}", "a: b #c", "a\nb", "é\\", "1e3"}
	for _, name := range names {
		f.Add(name, name, name)
	}
	f.Fuzz(func(t *testing.T, schemaName, relation, column string) {
		for _, name := range []string{schemaName, relation, column} {
			if name == "" || len(name) > 60 || !utf8.ValidString(name) || strings.Contains(name, "\x00") {
				return // Postgres has no such name
			}
		}
		e := &entry{
			table: &table{}, name: exactName(schemaName, relation), kind: shardedBy(column), why: relation,
			secrets: secrets{leftOut: []string{column + "2"}},
		}
		options := Options{Name: "p", Shards: []string{"postgres://db/a"}, Brokers: []string{"k:1"}, Search: "http://s"}
		text := options.render(&decision{entries: []*entry{e}, notes: []string{column}}).Text
		cfg, err := config.Parse([]byte(text), ".")
		require.NoError(t, err, text)
		require.Equal(t, map[string]config.Table{config.TableName(schemaName, relation): {
			Schema: schemaName, Relation: relation, ShardKey: column, Exclude: []string{column + "2"},
		}}, cfg.Tables, text)
	})
}
