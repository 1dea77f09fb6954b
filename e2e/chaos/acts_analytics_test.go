//go:build long

package chaos_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
)

var analyticsActs = []act{
	onStorage("ClickHouse: truncate a table", "TRUNCATE TABLE %s"),
	onStorage("ClickHouse: delete all rows of a table", "ALTER TABLE %s DELETE WHERE 1 SETTINGS mutations_sync = 1"),
	{"ClickHouse: truncate all tables", onTargets, func(t *turn) {
		for _, table := range t.analyticsTables("_"+t.Name, "%") {
			t.inAnalytics("TRUNCATE TABLE IF EXISTS _" + t.Name + "." + table)
		}
	}},
	{"ClickHouse: restore all tables from a copy", onTargets, func(t *turn) { t.restoreAnalytics("%") }},
	{"ClickHouse: restore a table from a copy", onTargets, func(t *turn) { t.restoreAnalytics(t.table + "_v%") }},
	tamperWithStorage("tamper: remove ClickHouse rows", "DELETE"),
	tamperWithStorage("tamper: edit ClickHouse rows", "UPDATE n = n + 900"),
}

func onStorage(name, sql string) act {
	return act{name, onTargets, func(t *turn) {
		for _, table := range t.analyticsTables("_"+t.Name, t.table+"_v%") {
			t.inAnalytics(fmt.Sprintf(sql, "_"+t.Name+"."+table))
		}
	}}
}

func tamperWithStorage(name, change string) act {
	return act{name, onTargets, func(t *turn) {
		t.table = "relics"
		onStorage(name, "ALTER TABLE %s "+change+" WHERE email IN ("+quotedList(t.tampered.pick("analytics"))+
			") SETTINGS mutations_sync = 1").do(t)
	}}
}

// copyAnalytics copies one table after another, as BACKUP does: ClickHouse has no snapshot across tables.
func (m *meddler) copyAnalytics(database string) {
	m.inAnalytics("CREATE DATABASE " + database)
	for _, table := range m.analyticsTables("_"+m.Name, "%") {
		m.cloneTable("_"+m.Name+"."+table, database+"."+table)
	}
}

// restoreAnalytics puts tables back as they were, with the columns that they had then.
func (t *turn) restoreAnalytics(like string) {
	tables := t.analyticsTables(t.earlier.name, like)
	for _, table := range tables {
		t.cloneTable(t.earlier.name+"."+table, t.earlier.name+".restored_"+table)
	}
	for _, table := range tables {
		restored, live := t.earlier.name+".restored_"+table, "_"+t.Name+"."+table
		// The pipeline may have replaced the table by its next generation.
		t.inAnalytics("CREATE TABLE IF NOT EXISTS " + live + " AS " + restored)
		t.inAnalytics("EXCHANGE TABLES " + restored + " AND " + live)
		t.inAnalytics("DROP TABLE " + restored)
	}
}

func (m *meddler) cloneTable(from, to string) {
	m.inAnalytics("CREATE TABLE " + to + " CLONE AS " + from)
}

func (m *meddler) analyticsTables(database, like string) []string {
	return strings.Fields(m.inAnalytics("SELECT name FROM system.tables WHERE database = '" + database +
		"' AND name LIKE '" + like + "' AND engine LIKE '%MergeTree' ORDER BY name FORMAT TSV"))
}

func (m *meddler) inAnalytics(sql string) (answer string) {
	m.T.Helper()
	m.until(sql, func() (err error) {
		answer, err = send(http.MethodPost, m.clickHouse.HTTPURL(), sql)
		return err
	})
	return answer
}

// send fails unless the answer is a success.
func send(method, url, body string) (answer string, err error) {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{Timeout: patience}).Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s: %.1000s", response.Status, data)
	}
	return string(data), err
}
