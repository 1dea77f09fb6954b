package placement

import (
	"encoding/json"
	"errors"
	"reflect"
	"regexp"
	"strconv"
)

// NotOwnerState is the SQLSTATE with which a shard refuses a key that it does not own. The error's DETAIL is a NotOwner
// in JSON, such as {"owner":"s3","epoch":8}.
const NotOwnerState = "SS421"

// NotOwnerFormat is the refusal's message, with the owner and the epoch in place of each %s.
const NotOwnerFormat = "NOT_OWNER: the key belongs to shard %s as of epoch %s"

var notOwnerMessage = regexp.MustCompile(`NOT_OWNER: the key belongs to shard (\S+) as of epoch (\d+)`)

// NotOwner is a shard's refusal. The refused transaction has not committed, so it is safe to run again.
type NotOwner struct {
	// Owner has owned the key since Epoch, as far as the refusing shard knows. A Routing of a later epoch overrides it.
	// Owner is empty if no shard takes the key, because its shard was restored to before it got the key's rows.
	Owner string `json:"owner"`
	// Epoch is 0 if the write was to a copy of a reference table, whose original is on Owner.
	Epoch int64 `json:"epoch"`
}

// IsFinal tells whether the same transaction would be refused on every shard, so that it is not worth running again.
func (n NotOwner) IsFinal() bool { return n.Owner == "" || n.Epoch == 0 }

// AsNotOwner finds a refusal in an error. It works with any driver whose errors have a SQLState method, such as pgx
// and lib/pq.
func AsNotOwner(err error) (refusal NotOwner, found bool) {
	answer, ok := errors.AsType[interface {
		error
		SQLState() string
	}](err)
	if !ok || answer.SQLState() != NotOwnerState {
		return NotOwner{}, false
	}
	if json.Unmarshal([]byte(detailOf(answer)), &refusal) == nil {
		return refusal, true
	}
	// The first release's fence has only the message.
	match := notOwnerMessage.FindStringSubmatch(answer.Error())
	if match == nil {
		return NotOwner{}, false
	}
	epoch, err := strconv.ParseInt(match[2], 10, 64)
	return NotOwner{Owner: match[1], Epoch: epoch}, err == nil
}

// detailOf returns the field Detail of a driver's error, or "". No driver has a method for it.
func detailOf(answer error) string {
	fields := reflect.Indirect(reflect.ValueOf(answer))
	if fields.Kind() != reflect.Struct {
		return ""
	}
	if detail := fields.FieldByName("Detail"); detail.Kind() == reflect.String {
		return detail.String()
	}
	return ""
}
