//go:build long

package chaos_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

// tampered has the relics that were removed or edited in a target by hand. Only they may be wrong, and only there.
type tampered struct {
	// emails are by the oracle's name for a kind of target: index, search or analytics.
	emails map[string][]string
	total  int
	// stillWrong is set when a comparison has had to excuse a row.
	stillWrong bool
}

// pick gives a few relics that nobody has tampered with yet, since the audit only reports a row that differs again.
func (t *tampered) pick(kind string) (emails []string) {
	if t.emails == nil {
		t.emails = map[string][]string{}
	}
	for range 3 {
		// The stride spreads them over the tenants, and shares no factor with the number of relics.
		emails = append(emails, fmt.Sprintf("relic%d@example.com", t.total*37%(meddledTenants*relicsEach)))
		t.total++
	}
	t.emails[kind] = append(t.emails[kind], emails...)
	return emails
}

func (t *tampered) isEmpty() bool { return t.total == 0 }

func (t *tampered) excuses(view, row string) bool {
	kind, table, _ := strings.Cut(view, " ")
	for _, email := range t.emails[kind] {
		if table == "relics" && strings.Contains(row, email) {
			t.stillWrong = true
			return true
		}
	}
	return false
}

// requireAuditToMend waits until the tampered rows are right again, and requires that the audit has mended no others:
// it would otherwise be hiding a fault in the stream.
func (m *meddler) requireAuditToMend() {
	m.until("the audit has mended the tampered rows", func() error {
		if !m.tampered.stillWrong {
			return nil
		}
		m.tampered.stillWrong = false
		m.RequireRight()
		if m.tampered.stillWrong {
			return errors.New("some are still wrong")
		}
		return nil
	})
	m.requireOnlyTamperedRows("status", m.Audit().Views)
	// The counts in status start again when the control database is emptied or restored, and the logs do not.
	m.requireOnlyTamperedRows("the log", m.loggedRepairs())
}

func (m *meddler) requireOnlyTamperedRows(source string, views []rig.AuditedView) {
	mended := map[string]int64{}
	for _, v := range views {
		kind := v.Target
		if kind != "search" && kind != "analytics" {
			kind = "index"
		}
		mended[kind] += v.Mended
		require.False(m.T, v.Mended > 0 && v.View != "relics",
			"%s says that the audit has mended %d rows of %s in %s", source, v.Mended, v.View, v.Target)
	}
	for kind, rows := range mended {
		require.LessOrEqual(m.T, rows, int64(len(m.tampered.emails[kind])),
			"%s says that the audit has mended more relics in %s than were tampered with", source, kind)
	}
}

func (m *meddler) loggedRepairs() (repairs []rig.AuditedView) {
	for _, process := range m.started {
		for line := range strings.Lines(process.Log()) {
			var entry struct {
				Message, Target, View string
				Rows                  int64
			}
			if json.Unmarshal([]byte(line), &entry) == nil && entry.Message == "the audit is mending rows" {
				repair := rig.AuditedView{Target: entry.Target, View: entry.View, Mended: entry.Rows}
				repairs = append(repairs, repair)
			}
		}
	}
	return repairs
}

// requireAuditToProveAll waits for a pass over every view that began after the last act.
func (m *meddler) requireAuditToProveAll() {
	began := time.Now()
	audit := m.AwaitAudit("it is proved equal", func(v rig.AuditedView) bool { return v.EqualSince(began) })
	require.Len(m.T, audit.Views, len(everyTable)*len(m.Status().Targets))
	m.requireAuditToMend()
	for _, repair := range m.loggedRepairs() {
		for range repair.Mended {
			m.count("tampered rows that the audit mended")
		}
	}
}
