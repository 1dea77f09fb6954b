package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema/placement"
)

const (
	defaultMaxAge = 5 * time.Minute
	longestPoll   = 30 * time.Second
	pollPause     = 200 * time.Millisecond
)

// The reasons why a Router cannot place a key.
var (
	ErrStalePlacement = errors.New("the API has not confirmed the placement for too long")
	ErrNotPlaced      = errors.New("the placement does not say where the key belongs")
)

// RouterOptions configure a Router. Only Shards is required.
type RouterOptions struct {
	Shards map[string]Shard
	// MaxAge is how long the last known placement is used while the API is silent. It is 5 minutes if zero.
	MaxAge time.Duration
	// Configure may adjust each pool before it is opened.
	Configure func(*pgxpool.Config)
}

// Router sends each shard key to its shard, and follows the placement as it changes.
// It is safe for concurrent use.
type Router struct {
	api    *Client
	maxAge time.Duration
	shards map[string]*pools
	opened []*pgxpool.Pool
	known  atomic.Pointer[routing]
	stop   context.CancelFunc
}

// routing is one answer of the API.
type routing struct {
	*placement.Routes
	epoch     int64
	confirmed time.Time
	// ownerCheck is the statement that refuses a key which the shard does not own.
	ownerCheck string
	// replaced is closed at the next answer.
	replaced chan struct{}
}

// NewRouter needs the API to answer once. The context is only for that; the Router runs until Close.
func NewRouter(ctx context.Context, api *Client, o RouterOptions) (*Router, error) {
	following, stop := context.WithCancel(context.Background())
	r := &Router{api: api, maxAge: cmp.Or(o.MaxAge, defaultMaxAge), shards: map[string]*pools{}, stop: stop}
	r.known.Store(&routing{epoch: -1, replaced: make(chan struct{})})
	err := r.openShards(o)
	if err == nil {
		_, err = r.poll(ctx)
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	go r.follow(following)
	return r, nil
}

// Close closes the pools, once their connections have been returned.
func (r *Router) Close() {
	r.stop()
	for _, pool := range r.opened {
		pool.Close()
	}
}

// follow long-polls the API until the Router is closed.
func (r *Router) follow(ctx context.Context) {
	for ctx.Err() == nil {
		if later, _ := r.poll(ctx); !later { // a silent API shows as ErrStalePlacement
			_ = retry.Sleep(ctx, min(pollPause, r.maxAge/10)) // it fails only if the loop is to end
		}
	}
}

// poll waits for a later epoch, or for the API to confirm the present one.
func (r *Router) poll(ctx context.Context) (later bool, err error) {
	old, wait := r.known.Load(), min(longestPoll, r.maxAge/4)
	ctx, cancel := context.WithTimeout(ctx, wait+defaultTimeout)
	defer cancel()
	var answer placement.Routing
	params := url.Values{"after_epoch": {strconv.FormatInt(old.epoch, 10)}, "timeout": {wait.String()}}
	err = r.api.call(ctx, http.MethodGet, "/v1/placement", params, nil, &answer)
	if err != nil || answer.Epoch < old.epoch {
		return false, err // an earlier epoch comes from an API process that is behind, and confirms nothing
	}
	next := &routing{Routes: old.Routes, epoch: answer.Epoch, confirmed: time.Now(), replaced: make(chan struct{})}
	if answer.Pipeline != "" {
		function := pgx.Identifier{placement.OwnerCheckSchema(answer.Pipeline), "require_owner"}
		next.ownerCheck = "SELECT " + function.Sanitize() + "($1)"
	}
	if answer.Epoch > old.epoch {
		if next.Routes, err = answer.Compile(); err != nil {
			return false, err
		}
	}
	r.known.Store(next)
	close(old.replaced)
	return next.epoch > old.epoch, nil
}

// Epoch is that of the last known placement.
func (r *Router) Epoch() int64 { return r.known.Load().epoch }

// route gives the last known placement, with the key's write owner in it.
func (r *Router) route(key string) (known *routing, owner string, err error) {
	known = r.known.Load()
	if time.Since(known.confirmed) > r.maxAge {
		return nil, "", ErrStalePlacement
	}
	owner, placed := known.WriteOwner(key)
	if !placed {
		return nil, "", fmt.Errorf(
			"%w: write the key as Postgres prints it, and set placement in the pipeline's configuration", ErrNotPlaced)
	}
	return known, owner, nil
}

func (r *Router) shard(name string) (*pools, error) {
	if shard := r.shards[name]; shard != nil {
		return shard, nil
	}
	return nil, fmt.Errorf("the row belongs to shard %s: add it to the router's shards", name)
}

// Pool gives the primary that takes writes for a shard key, and its name.
func (r *Router) Pool(key string) (pool *pgxpool.Pool, shard string, err error) {
	if _, shard, err = r.route(key); err != nil {
		return nil, "", err
	}
	owner, err := r.shard(shard)
	if err != nil {
		return nil, "", err
	}
	return owner.primary, shard, nil
}
