//go:build long

package chaos_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/gsi/client"
)

const claimsGranted, claimsRefused = "claims granted", "claims refused as taken or reserved"

// claims knows which emails have a committed account. Accounts are never deleted, so those stay taken.
type claims struct {
	taken sync.Map
	// count is how many are taken. Emails are numbered, and the claimers contend for the next few.
	count atomic.Int64
}

// claimAtRandom has a new owner claim an email that is probably free, was taken just now, or was taken long ago.
func (m *meddler) claimAtRandom(random *rand.Rand) {
	next := m.claims.count.Load()
	number := []int64{next + random.Int64N(3), max(0, next-random.Int64N(20)), random.Int64N(next + 1)}[random.IntN(3)]
	p, _ := m.newRow("accounts", random.IntN(meddledTenants))
	p.email = fmt.Sprintf("account%d@example.com", number)
	_, wasTaken := m.claims.taken.Load(p.email)

	var claim client.Claim
	err := m.ask(func(ctx context.Context, api *client.Client) (err error) {
		owner := client.Key{fmt.Sprint(p.tenant), fmt.Sprint(p.id)}
		// A short life lets the claim lapse within the run, after which only the index protects the key.
		claim, err = api.Claim(ctx, "accounts", client.Key{p.email}, owner, client.ClaimOptions{TTL: time.Second})
		return err
	})
	switch {
	case errors.Is(err, client.ErrTaken) || errors.Is(err, client.ErrReserved):
		m.count(claimsRefused)
	case err == nil && wasTaken:
		m.wrong("a claim of %s was granted, though an account has it", p.email)
	case err == nil:
		m.count(claimsGranted)
		m.useClaim(claim, p)
	}
}

// takeEmailSQL has every other account take its email by an update, which omits the account's large value.
func takeEmailSQL(p promise) string {
	if p.id%2 == 0 {
		return p.insertInto("accounts")
	}
	blank := p
	blank.email = fmt.Sprint("blank", p.id)
	return fmt.Sprintf("%s; UPDATE accounts SET email = '%s' WHERE tenant = %d AND id = %d",
		blank.insertInto("accounts"), p.email, p.tenant, p.id)
}

func (m *meddler) useClaim(claim client.Claim, p promise) {
	m.writing.RLock()
	defer m.writing.RUnlock()
	ctx := context.Background()
	err := pgx.BeginFunc(ctx, m.Shards[p.shard].Pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, takeEmailSQL(p)); err != nil {
			return err
		}
		return claim.Check(ctx, tx)
	})
	if err != nil {
		return
	}
	if _, twice := m.claims.taken.Swap(p.email, true); twice {
		m.wrong("two owners have committed %s under claims", p.email)
	}
	m.claims.count.Add(1)
	m.promises.add(p)
}

// requireNoDuplicateAccount also covers the commits whose answers were lost.
func (m *meddler) requireNoDuplicateAccount() {
	seen := map[string]bool{}
	for _, shard := range m.Shards {
		for _, email := range rig.Column[string](shard, `SELECT email FROM accounts`) {
			require.False(m.T, seen[email], "two accounts have %s", email)
			seen[email] = true
		}
	}
}
