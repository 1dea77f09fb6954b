package control

import (
	"context"
	"encoding/json"

	"github.com/shardstream/shardstream/internal/pg"
)

// Each capture process keeps a setting that says what it does with each shard. The setting counts only while the
// process holds an advisory lock on its name, so a killed process leaves the roster at once, and a frozen one after
// LeaseTimeout. Nothing but the balance of shards rests on the roster.
const memberPrefix = "capture "

// isPresentSQL tests a member's setting. Trying its lock is cheaper than reading pg_locks. A session would get its own
// lock, so $2 names the caller's setting.
const isPresentSQL = `(name = $2 OR NOT pg_try_advisory_xact_lock_shared(hashtextextended($1 || name, 0)))`

const rosterSQL = ` FROM {schema}.settings WHERE CASE WHEN starts_with(name, '` + memberPrefix + `')
	THEN ` + isPresentSQL + ` ELSE name = '` + AppliedConfig + `' END`

// ShardState is what a capture process does with a shard.
type ShardState string

// The states of a shard in a process.
const (
	// Standby is the state of a shard that the process could read, as far as it knows, and does not ask for.
	Standby ShardState = "standby"
	// Waiting says that the process reaches the shard, and takes its lock as soon as that is free.
	Waiting ShardState = "waiting"
	// Unable says that the process has failed to read the shard, or that the shard is paused.
	Unable ShardState = "unable"
	// Reading says that the process has the shard's lock.
	Reading ShardState = "reading"
	// Pinned is Reading, at a time when a handover would set the shard back too far.
	Pinned ShardState = "pinned"
	// Silent is Reading, when the shard has not answered for a while. The process may have lost the lock.
	Silent ShardState = "silent"
)

// Holds tells whether a process in this state believes that it has the shard's lock.
func (s ShardState) Holds() bool { return s == Reading || s == Pinned || s == Silent }

// Member is a capture process.
type Member struct {
	// Process is its host and process id.
	Process string `json:"process"`
	// Config is the fingerprint of its configuration.
	Config string                `json:"config"`
	Shards map[string]ShardState `json:"shards"`
}

// Roster is the capture processes that are running.
type Roster struct {
	// Members is by an id that each has chosen.
	Members map[string]Member
	// Applied is the fingerprint of the configuration that was last set up.
	Applied string
}

// ReadRoster is for a process that is not a member.
func (db *DB) ReadRoster(ctx context.Context) (Roster, error) { return db.readRoster(ctx, db.Pool, "") }

func (db *DB) readRoster(ctx context.Context, conn pg.Querier, own string) (Roster, error) {
	rows, err := pg.All[struct{ Name, Value string }](ctx, db.Schema.On(conn),
		`SELECT name, value`+rosterSQL, db.Schema.Name, own)
	roster := Roster{Members: map[string]Member{}}
	for _, row := range rows {
		if row.Name == AppliedConfig {
			roster.Applied = row.Value
			continue
		}
		var member Member
		if err := json.Unmarshal([]byte(row.Value), &member); err != nil {
			return roster, err
		}
		roster.Members[row.Name[len(memberPrefix):]] = member
	}
	return roster, err
}

// Membership is a process's place in the roster. Call Read more often than LeaseTimeout, and Release to leave.
type Membership struct {
	*Lease
	db   *DB
	name string
	// roster is the last that was read, and version identifies its rows.
	roster  Roster
	version string
}

// Join takes a place in the roster, which shows from the first Write on. It forgets the members that are gone.
func (db *DB) Join(ctx context.Context, id string) (*Membership, error) {
	lease, err := db.connectLease(ctx)
	if err != nil {
		return nil, err
	}
	m := &Membership{Lease: lease, db: db, name: memberPrefix + id}
	err = m.Exec(`SELECT pg_advisory_lock(hashtextextended($1::text || $2::text, 0))`, db.Schema.Name, m.name)
	if err == nil {
		err = m.Exec(db.Schema.SQL(`DELETE FROM {schema}.settings
			WHERE CASE WHEN starts_with(name, $3) THEN NOT `+isPresentSQL+` END`), db.Schema.Name, m.name, memberPrefix)
	}
	if err != nil {
		m.Release()
		return nil, err
	}
	return m, nil
}

// Write replaces what the roster says of this process.
func (m *Membership) Write(member Member) error {
	return m.Exec(m.db.Schema.SQL(`INSERT INTO {schema}.settings VALUES ($1, $2::json)
		ON CONFLICT (name) DO UPDATE SET value = excluded.value`), m.name, member)
}

// Read returns the roster, and whether it has changed since the last call. If it has not, that takes one small query.
func (m *Membership) Read() (_ Roster, changed bool, err error) {
	err = m.Use(func(ctx context.Context, conn pg.Querier) error {
		version, err := pg.Value[string](ctx, m.db.Schema.On(conn),
			`SELECT coalesce(string_agg(name || xmin, ' ' ORDER BY name), '')`+rosterSQL, m.db.Schema.Name, m.name)
		changed = version != m.version || m.roster.Members == nil
		if err == nil && changed {
			m.roster, err = m.db.readRoster(ctx, conn, m.name)
			m.version = version
		}
		return err
	})
	return m.roster, changed, err
}
