package client

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/jackc/pgx/v5"
)

// ErrClaimExpired means that the transaction must not commit. Claim the key again.
var ErrClaimExpired = errors.New("the claim is past its deadline")

// Claim is a key of a unique index, reserved for one write.
type Claim struct {
	Index      string
	Key, Owner Key
	// Shard and Table are those of ClaimOptions.
	Shard, Table string
	// Confirmed is set, and Deadline is zero, if the owner's row has the key already.
	// There is then nothing to write.
	Confirmed bool
	Deadline  time.Time
}

// ClaimOptions adjust a claim. The zero value suits a row that has a shard key.
type ClaimOptions struct {
	// Shard is needed for an owner that is a local row, and for no other. It is the shard that the row is to be on.
	Shard string
	// Table is the owner's. It is needed if the index has several.
	Table string
	// TTL is 10 seconds if it is zero.
	TTL time.Duration
	// After are writes to wait for, such as the one that freed the key.
	After        []Token
	MaxStaleness time.Duration
}

// Claim reserves a key, or fails with ErrTaken or ErrReserved. It is safe to repeat.
// The owner is the row that is to have the key: its shard key, then the rest of its row key.
// For a local row it is the row key, and ClaimOptions.Shard names the shard.
func (c *Client) Claim(ctx context.Context, index string, key, owner Key, o ClaimOptions) (Claim, error) {
	body := struct {
		Key   Key    `json:"key"`
		Owner Key    `json:"owner"`
		Shard string `json:"shard,omitempty"`
		Table string `json:"table,omitempty"`
		TTL   string `json:"ttl,omitempty"`
	}{Key: key, Owner: owner, Shard: o.Shard, Table: o.Table}
	if o.TTL != 0 {
		body.TTL = o.TTL.String()
	}
	var grant struct {
		State    string
		Deadline time.Time
	}
	params := Query{After: o.After, MaxStaleness: o.MaxStaleness}.params()
	if err := c.call(ctx, http.MethodPost, indexPath(index, "claims"), params, body, &grant); err != nil {
		return Claim{}, err
	}
	return Claim{
		Index: index, Key: key, Owner: owner, Shard: o.Shard, Table: o.Table,
		Confirmed: grant.State == "confirmed", Deadline: grant.Deadline,
	}, nil
}

// Check compares the deadline with the shard's clock. Call it in the transaction that writes the key,
// after the write, and commit only if it succeeds.
func (c Claim) Check(ctx context.Context, tx pgx.Tx) error {
	var inTime bool
	if err := tx.QueryRow(ctx, `SELECT clock_timestamp() < $1`, c.Deadline).Scan(&inTime); err != nil || inTime {
		return err
	}
	return ErrClaimExpired
}

// Release gives a claim up early. It is safe whether or not the write committed,
// but no write may begin under the claim afterwards.
func (c *Client) Release(ctx context.Context, claim Claim) error {
	if claim.Deadline.IsZero() {
		return nil
	}
	params := url.Values{
		"key": claim.Key, "owner": claim.Owner, "deadline": {claim.Deadline.Format(time.RFC3339Nano)},
	}
	if claim.Shard != "" {
		params.Set("shard", claim.Shard)
	}
	if claim.Table != "" {
		params.Set("table", claim.Table)
	}
	return c.call(ctx, http.MethodDelete, indexPath(claim.Index, "claims"), params, nil, nil)
}
