package placement

import (
	"errors"
	"regexp"
	"strconv"
)

// NotOwnerState is the SQLSTATE with which a shard refuses a write to a key that it does not own.
const NotOwnerState = "SS421"

// NotOwnerFormat is the refusal's message, with the owner and the epoch in place of each %s.
const NotOwnerFormat = "NOT_OWNER: the key belongs to shard %s as of epoch %s"

var notOwnerMessage = regexp.MustCompile(`NOT_OWNER: the key belongs to shard (\S+) as of epoch (\d+)`)

// NotOwner is a shard's refusal. The refused transaction has not committed, so it is safe to run again.
type NotOwner struct {
	// Owner has owned the key since Epoch, as far as the refusing shard knows. A Routing of a later epoch overrides it.
	Owner string
	Epoch int64
}

// AsNotOwner finds a refusal in an error. It works with any driver whose errors have a SQLState method, such as pgx
// and lib/pq.
func AsNotOwner(err error) (NotOwner, bool) {
	answer, ok := errors.AsType[interface {
		error
		SQLState() string
	}](err)
	if !ok || answer.SQLState() != NotOwnerState {
		return NotOwner{}, false
	}
	match := notOwnerMessage.FindStringSubmatch(answer.Error())
	if match == nil {
		return NotOwner{}, false
	}
	epoch, err := strconv.ParseInt(match[2], 10, 64)
	return NotOwner{Owner: match[1], Epoch: epoch}, err == nil
}
