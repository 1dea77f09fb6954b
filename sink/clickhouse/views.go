package clickhouse

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// Views lists the recorded views by name and generation.
func (t *Target) Views(ctx context.Context) ([]sink.View, error) {
	views, err := t.readViews(ctx, "ORDER BY name, generation")
	if err != nil {
		return nil, err
	}
	if err := t.setLost(ctx, views); err != nil {
		return nil, err
	}
	recorded := lists.Set(lists.Map(views, sink.View.ID))
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.storageTables, func(id string, _ *storageTable) bool { return !recorded[id] })
	return views, nil
}

func (t *Target) readViews(ctx context.Context, clauses string) (views []sink.View, err error) {
	var definition string
	var written uint32
	query := "SELECT definition, format FROM " + t.table(viewsTable) + " FINAL WHERE NOT dropped " + clauses
	err = t.each(ctx, query, []any{&definition, &written}, func() error {
		if written != format {
			return fmt.Errorf("a view in ClickHouse has format %d and this build reads %d: upgrade shardstream",
				written, format)
		}
		views = append(views, sink.View{})
		return json.Unmarshal([]byte(definition), &views[len(views)-1])
	})
	return views, err
}

// record inserts a new version of a view's record. Its revision is one more than the table's highest, so that clocks
// play no part in which version is the latest.
func (t *Target) record(view sink.View, dropped bool) managed.Step {
	definition, _ := json.Marshal(view) // the Spec is JSON of this package's making
	return t.step(
		fmt.Sprintf("INSERT INTO %[1]s (name, generation, id, serving, definition, format, revision, dropped)\n"+
			"SELECT %[2]s, %[3]d, %[4]s, %[5]t, %[6]s, %[7]d, max(revision) + 1, %[8]t FROM %[1]s",
			t.table(viewsTable), literal(view.Name), view.Generation, literal(view.ID()), view.Serving,
			literal(string(definition)), format, dropped))
}

// storageComment starts the comment of a storage table.
const storageComment = ownComment + "rows of "

func (t *Target) dropTable(name string) managed.Step {
	return t.step("DROP TABLE IF EXISTS " + t.table(name) + t.onCluster() + " SYNC SETTINGS max_table_size_to_drop = 0")
}

// Create makes a view's storage table, and if the view is Serving, points the analysts' name at it.
func (t *Target) Create(view sink.View, shapes []*schema.Table) ([]managed.Step, error) {
	d, err := planTable(view, shapes)
	if err != nil {
		return nil, err
	}
	name := storageName(view)
	steps := []managed.Step{
		t.dropTable(name),
		t.step(fmt.Sprintf("CREATE TABLE %s%s %s\nCOMMENT %s", t.table(name), t.onCluster(),
			d.definition(t.engine(name, "_version, _deleted"), t.durabilitySettings()),
			literal(storageComment+view.Name))),
		t.markStep(view),
	}
	if view.Serving {
		// The analysts' view is defined before the record is written. After an interruption, setup would not create a
		// recorded view again, and nothing else might ever define it.
		steps = append(steps, t.step(t.replaceView(d.storageTable)))
	}
	return append(steps, t.record(view, false)), nil
}

// Update records a view's flags, and if it is Serving, points the analysts' name at it.
func (t *Target) Update(view sink.View) []managed.Step {
	steps := []managed.Step{t.record(view, false)}
	if view.Serving && !view.Frozen {
		steps = append(steps, t.publishStep(view.Name, t.table(storageName(view))))
	}
	return steps
}

// Drop forgets a view and removes all that was kept for it.
func (t *Target) Drop(view sink.View) []managed.Step {
	dropName := t.step("DROP VIEW IF EXISTS " + t.publicName(view.Name) + t.onCluster() + " SYNC")
	leave := managed.Step{
		Text: "-- see that " + t.publicName(view.Name) + " reads the generation that serves",
		Run: func(ctx context.Context) error {
			served, err := t.publish(ctx, view.Name)
			if err != nil || served || !view.Serving {
				return err
			}
			return dropName.Run(ctx)
		},
	}
	if view.Serving {
		leave.Text = "-- unless another generation serves:\n" + dropName.Text
	}
	return append([]managed.Step{t.record(view, true), leave, t.dropTable(storageName(view))}, t.dropNotes(view)...)
}

// dropNotes removes what the bookkeeping has about a view, besides its record.
func (t *Target) dropNotes(view sink.View) (steps []managed.Step) {
	for _, table := range []string{deadLettersTable, floorsTable, purgesTable} {
		steps = append(steps, t.step("ALTER TABLE "+t.table(table)+" DELETE WHERE view = "+literal(view.ID())))
	}
	return steps
}

// Refresh has nothing to wait for on a single server, where an acknowledged insert is visible.
func (t *Target) Refresh(ctx context.Context) error {
	if !t.config.Replicated {
		return nil
	}
	views, err := t.Views(ctx)
	if err != nil {
		return err
	}
	for _, view := range views {
		if err := t.syncAllReplicas(ctx, storageName(view)); err != nil {
			return err
		}
	}
	return nil
}
