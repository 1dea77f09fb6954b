//go:build long

package chaos_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/gsi/client"
	"github.com/shardstream/shardstream/internal/pg"
)

// An address may be in one member that is not deleted, or in one invitation. Their tenants never move.
const (
	loginsSchema = `
		CREATE TABLE members (tenant bigint, id int, email text NOT NULL, deleted_at timestamptz,
			PRIMARY KEY (tenant, id));
		CREATE TABLE invitations (tenant bigint, id int, email text NOT NULL, PRIMARY KEY (tenant, id));`
	loginsIndex = `logins: {unique: true, normalize: [lower], from: [
    {table: members, columns: [email], where: {deleted_at: null}}, {table: invitations, columns: [email]}]}`

	addresses, loginTenants = 4, 4

	grantedLogins, refusedLogins = "logins granted, which no row had", "logins refused"
)

// signUps gives the only writer of both tables. It takes addresses under claims, whether or not they are free, and
// gives them up. So a row that has an address when its claim is granted shows that the grant was wrong.
func (w *world) signUps(random *rand.Rand) func(context.Context) {
	return func(ctx context.Context) {
		id, tenant := random.IntN(addresses), movingTenants+random.IntN(loginTenants)
		switch random.IntN(4) {
		case 0:
			for _, s := range w.shards {
				_, _ = s.Pool.Exec(context.Background(), fmt.Sprintf(`DELETE FROM invitations WHERE id = %d;
					UPDATE members SET deleted_at = now() WHERE id = %[1]d`, id)) // the shard may be down
			}
		case 1:
			w.takeAddress(ctx, "invitations", tenant, id, `INSERT INTO invitations VALUES ($1, $2, $3)`)
		default:
			w.takeAddress(ctx, "members", tenant, id, `INSERT INTO members VALUES ($1, $2, $3)
				ON CONFLICT (tenant, id) DO UPDATE SET deleted_at = NULL`)
		}
	}
}

// takeAddress writes a row whose id is also the number of its address.
func (w *world) takeAddress(ctx context.Context, table string, tenant, id int, sql string) {
	_, url := w.process(id % 2)
	api, email := client.New(url, client.Options{}), fmt.Sprintf("%s%d@example.com", []string{"a", "A"}[tenant%2], id)
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	claim, err := api.Claim(ctx, "logins", client.Key{email}, client.Key{fmt.Sprint(tenant), fmt.Sprint(id)},
		client.ClaimOptions{Table: table, TTL: 2 * time.Second})
	if errors.Is(err, client.ErrTaken) || errors.Is(err, client.ErrReserved) {
		w.checks.add(refusedLogins)
	}
	if err != nil || claim.Confirmed {
		return
	}
	for _, s := range w.shards {
		holders, err := pg.Value[int](ctx, s.Pool, `SELECT
			(SELECT count(*) FROM members WHERE id = $1 AND deleted_at IS NULL) +
			(SELECT count(*) FROM invitations WHERE id = $1)`, id)
		if err != nil {
			return
		} else if holders > 0 {
			w.T.Errorf("%s was granted to %s %d, though a row on %s has it", email, table, tenant, s.name)
		}
	}
	w.checks.add(grantedLogins)
	err = pgx.BeginFunc(context.Background(), w.shardOf(tenant).Pool, func(tx pgx.Tx) error {
		if err := pg.Exec(context.Background(), tx, sql, tenant, id, email); err != nil {
			return err
		}
		return claim.Check(context.Background(), tx)
	})
	if err == nil {
		w.writes.add("sign-up or restore")
	}
}
