package starter

import (
	"regexp"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/source"
)

var (
	wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])|([A-Z])([A-Z][a-z]{2})`)
	idSuffix  = regexp.MustCompile(`_(id|uuid)$`)
	notInWord = regexp.MustCompile(`[^\pL\pN]+`)

	// tenantWords are what applications call their tenants.
	tenantWords = oneOf(`tenant|org|organi[sz]ation|account|workspace|project|team|company|business|realm|` +
		`store|shop|merchant|site|branch|namespace`)
	// migrationTables are those in which migration tools keep their state.
	migrationTables = regexp.MustCompile(`(^|_)(migrations?|schema_(history|version|info)|alembic_version|db_version|` +
		`databasechangelog(lock)?|ar_internal_metadata|sequelize_meta)(_lock|_history)?$`)
)

func oneOf(alternatives string) *regexp.Regexp { return regexp.MustCompile(`^(` + alternatives + `)$`) }

// snake spells a name in lower case with _ between its words, so that teamId and team_id are alike.
func snake(name string) string {
	name = wordStart.ReplaceAllString(name, "${1}${3}_${2}${4}")
	return strings.Trim(notInWord.ReplaceAllString(strings.ToLower(name), "_"), "_")
}

func lastWord(snaked string) string { return snaked[strings.LastIndex(snaked, "_")+1:] }

// stem gives what a column such as team_id or teamUuid refers to.
func stem(name string) (thing string, isID bool) {
	snaked := snake(name)
	return idSuffix.ReplaceAllString(snaked, ""), idSuffix.MatchString(snaked)
}

// singular undoes the regular English plurals of a table's name.
func singular(relation string) string {
	name := snake(relation)
	rules := [][2]string{{"ies", "y"}, {"sses", "ss"}, {"ches", "ch"}, {"xes", "x"}, {"ss", "ss"}, {"s", ""}}
	for _, rule := range rules {
		if rest, ok := strings.CutSuffix(name, rule[0]); ok {
			return rest + rule[1]
		}
	}
	return name
}

// IsMigrations tells whether a table is named like those in which migration tools keep their state.
func IsMigrations(relation string) bool { return migrationTables.MatchString(snake(relation)) }

func isText(c source.Column) bool {
	name := c.Type.Name
	return !c.Type.Array && len(c.Labels) == 0 &&
		(slices.Contains([]string{"text", "varchar", "bpchar"}, name) || strings.HasSuffix(name, ".citext"))
}

func isNumber(c source.Column) bool {
	return !c.Type.Array && slices.Contains([]string{"int2", "int4", "int8", "numeric"}, c.Type.Name)
}

// isKeyLike tells whether a column's type is one that applications identify things by.
func isKeyLike(c source.Column) bool {
	return isText(c) || isNumber(c) || c.Type.Name == "uuid" && !c.Type.Array
}
