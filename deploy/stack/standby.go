package stack

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
)

// StandbyOptions apply when a standby is created.
type StandbyOptions struct {
	// Slot is a physical slot to create on the primary and stream from.
	Slot string
	// SyncSlots copies the primary's failover slots. It needs Slot, and Postgres 17.
	SyncSlots bool
	// Settings override those that the primary was created with.
	Settings map[string]string
}

// StartStandby starts a streaming standby of p. Its name is also its
// application_name, for synchronous_standby_names.
func (p *Postgres) StartStandby(ctx context.Context, name string, options StandbyOptions) (*Postgres, error) {
	settings := overlay(p.settings, map[string]string{
		"primary_conninfo":  p.URL() + "&application_name=" + name,
		"primary_slot_name": options.Slot,
	})
	// Once promoted, it would wait for standbys that it does not have.
	delete(settings, "synchronous_standby_names")
	delete(settings, "synchronized_standby_slots")
	if options.SyncSlots {
		if options.Slot == "" {
			return nil, errors.New("a standby with SyncSlots needs a Slot")
		}
		settings["sync_replication_slots"] = "on"
		settings["hot_standby_feedback"] = "on"
	}
	return p.stack.startPostgres(ctx, name, p.build, overlay(settings, options.Settings), func(f folder) error {
		args := []string{"--dbname=" + p.URL(), "--pgdata=data", "--checkpoint=fast", "--no-sync", "--no-manifest"}
		if options.Slot != "" {
			args = append(args, "--create-slot", "--slot="+options.Slot)
		}
		if err := runAsServerAccount(ctx, f.work(), filepath.Join(p.BinDir(), "pg_basebackup"), args...); err != nil {
			return err
		}
		return writePublicFile(f.work("data", "standby.signal"), "")
	})
}

// Promote makes a standby a primary, and waits until it takes writes.
func (p *Postgres) Promote(ctx context.Context) error {
	err := p.Exec(ctx, `DO $$ BEGIN IF NOT pg_promote() THEN RAISE 'still in recovery'; END IF; END $$`)
	if err != nil {
		return fmt.Errorf("promote %s: %w", p.Name(), err)
	}
	return nil
}
