package control

import (
	"context"
	"encoding/json"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/telemetry"
)

// Each running process keeps a setting about itself, and setup one about its last run. The value of each is a JSON
// object whose member "at" is the time on this database's clock. None is needed for a correct answer, so a control
// database that has lost them needs no repair.
const (
	processPrefix = "process "
	lastSetup     = "last setup"
)

// Process is what a running process last said of itself.
type Process struct {
	Host  string   `json:"host"`
	Roles []string `json:"roles"`
	// Targets has each of the process's consumers, by its target's name.
	Targets map[string]telemetry.ActivityReport `json:"targets"`
}

// ReportProcess stores a process's report under an id of its own, and forgets the processes that are long gone.
func (db *DB) ReportProcess(ctx context.Context, id string, process Process) error {
	return pg.Exec(ctx, db.Schema.On(db.Pool), `
		WITH gone AS (
			DELETE FROM {schema}.settings WHERE name <> $1 || $2 AND CASE WHEN starts_with(name, $1)
				THEN (value::json ->> 'at')::timestamptz < now() - interval '10 minutes' END)
		INSERT INTO {schema}.settings VALUES ($1 || $2, json_build_object('at', now(), 'process', $3::json))
		ON CONFLICT (name) DO UPDATE SET value = excluded.value`, processPrefix, id, process)
}

// NoteSetupSQL returns the statement that records the time of a setup.
func (db *DB) NoteSetupSQL() string {
	return db.Schema.SQL(`INSERT INTO {schema}.settings VALUES ('` + lastSetup + `', json_build_object('at', now()))
ON CONFLICT (name) DO UPDATE SET value = excluded.value`)
}

// Recent is what has happened within some time.
type Recent struct {
	// Processes have reported.
	Processes []Process
	// SetUp is whether setup has applied a configuration.
	SetUp bool
}

// ReadRecent returns what has happened within the limit.
func (db *DB) ReadRecent(ctx context.Context, limit time.Duration) (recent Recent, err error) {
	rows, err := pg.All[struct {
		Name    string
		Process []byte
	}](ctx, db.Schema.On(db.Pool), `
		SELECT name, value::json -> 'process' FROM {schema}.settings
		WHERE CASE WHEN starts_with(name, $1) OR name = $2
			THEN (value::json ->> 'at')::timestamptz > now() - $3::interval END
		ORDER BY name`, processPrefix, lastSetup, limit)
	for _, row := range rows {
		if row.Name == lastSetup {
			recent.SetUp = true
			continue
		}
		var process Process
		if err := json.Unmarshal(row.Process, &process); err != nil {
			return recent, err
		}
		recent.Processes = append(recent.Processes, process)
	}
	return recent, err
}
