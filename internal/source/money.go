package source

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/schema"
)

const (
	// currencyMaxAge is how long a read of rows trusts the last look at the shard's lc_monetary.
	currencyMaxAge = time.Second
	// currencyRecheck bounds the life of a wrong answer, from a setting that was changed and restored during a look.
	currencyRecheck = time.Minute
)

// currency is what a Shard remembers of its lc_monetary.
type currency struct {
	mu sync.Mutex
	// settings is a digest of whatever decides lc_monetary. digits was measured after it was read.
	settings         string
	digits           int
	looked, measured time.Time
}

// currencySQL is a digest of the settings that decide lc_monetary. Setting it to NULL gives the session's default,
// which follows a reload of the server's configuration, until the end of the transaction.
const currencySQL = `concat_ws(' ', set_config('lc_monetary', NULL, true), (
	SELECT sum(hashtext(concat_ws(' ', setdatabase, setrole, entry)))
	FROM pg_db_role_setting, unnest(setconfig) entry WHERE starts_with(entry, 'lc_monetary=')))`

// moneyDigits returns the number of decimals that money has in a new session of the pipeline's role.
func (s *Shard) moneyDigits(ctx context.Context, maxAge time.Duration) (int, error) {
	c := &s.currency
	c.mu.Lock()
	digits, looked := c.digits, c.looked
	c.mu.Unlock()
	if time.Since(looked) < maxAge {
		return digits, nil
	}
	settings, err := pg.Value[string](ctx, s.pool, "SELECT "+currencySQL)
	if err != nil {
		return 0, fmt.Errorf("read lc_monetary: %w", err)
	}
	return s.moneyDigitsUnder(ctx, settings)
}

// moneyDigitsUnder is moneyDigits for a caller that has just read currencySQL. Only a new session knows the answer, so
// it opens one whenever the settings of a role, a database or the server have changed.
func (s *Shard) moneyDigitsUnder(ctx context.Context, settings string) (_ int, err error) {
	c, started := &s.currency, time.Now()
	c.mu.Lock()
	known, digits, measured := c.settings, c.digits, c.measured
	c.mu.Unlock()
	if settings != known || started.Sub(measured) > currencyRecheck {
		if digits, err = s.measureMoney(ctx); err != nil {
			return 0, fmt.Errorf("read lc_monetary: %w", err)
		}
		measured = started
	}
	if known != "" && settings != known {
		s.Reconnect() // a default that came from the role or the database would hide a change on the server
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if started.After(c.looked) {
		c.settings, c.digits, c.looked, c.measured = settings, digits, started, measured
	}
	return digits, nil
}

func (s *Shard) measureMoney(ctx context.Context) (int, error) {
	conn, err := pgx.ConnectConfig(ctx, s.pool.Config().ConnConfig)
	if err != nil {
		return 0, err
	}
	defer conn.Close(ctx)
	if err := pg.Exec(ctx, conn, `RESET lc_monetary`); err != nil {
		return 0, err
	}
	return pg.Value[int](ctx, conn, `SELECT scale(0::money::numeric)`)
}

// requireSameCurrency returns ErrShapeChanged if the shape's money has other decimals by now.
func (s *Shard) requireSameCurrency(ctx context.Context, shape *Shape) error {
	if shape.MoneyDigits == nil {
		return nil
	}
	digits, err := s.moneyDigits(ctx, currencyMaxAge)
	if err == nil && digits != *shape.MoneyDigits {
		return ErrShapeChanged
	}
	return err
}

// withCurrency returns a type as it is in this relation.
func (s *Shape) withCurrency(t schema.Type) schema.Type {
	if s.MoneyDigits == nil {
		return t
	}
	return t.WithMoneyDigits(*s.MoneyDigits)
}

func (s *Shape) hasOtherCurrency() bool {
	return s.MoneyDigits != nil && *s.MoneyDigits != schema.CentDigits
}

// rescale replaces the money values of a row from selectList by their published text.
func (s *Shape) rescale(row schema.Tuple) {
	if !s.hasOtherCurrency() {
		return
	}
	if s.Kind == schema.PerSchema {
		row = row[1:]
	}
	for i := range s.Columns {
		if c := &s.Columns[i]; c.Captured() {
			row[0], row = c.Type.Rescale(row[0]), row[1:]
		}
	}
}

// moneyObstacles finds the money that would be published or compared with its point in the wrong place.
func (s *Shape) moneyObstacles() (found precondition.Failures) {
	for _, c := range s.Columns {
		if !s.hasOtherCurrency() || !c.HoldsMoney || !c.Captured() {
			continue
		}
		decimals := fmt.Sprintf(", and the currency of lc_monetary has %d decimals", *s.MoneyDigits)
		found.Add(precondition.MoneyDecimals, !c.Type.IsMoney(),
			fmt.Sprintf("its column %q has money inside another type", c.Name)+decimals,
			"exclude the column, or use numeric in that type")
		found.Add(precondition.MoneyDecimals, c.Name == s.ShardKey || c.Type.Array && s.IsKey(c.Name),
			fmt.Sprintf("its key column %q holds money", c.Name)+decimals, "change the column to numeric")
	}
	return found
}
