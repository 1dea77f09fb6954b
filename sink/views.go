package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
)

type view struct {
	View
	id string
}

// shape is a table's schema, with the reason of each view that cannot hold it.
type shape struct {
	table    *schema.Table
	refusals map[*view]string
	// bySource holds the table as each source has it, if it can have local rows.
	bySource map[string]*schema.Table
}

// on gives the same pointer for the same source, since targets cache by it.
func (s *shape) on(source string) *schema.Table {
	if !s.table.HasLocalRows() {
		return s.table
	}
	if s.bySource[source] == nil {
		s.bySource[source] = s.table.On(source)
	}
	return s.bySource[source]
}

// views is what a target derives, for as long as one reading of the log lasts.
type views struct {
	config *config.Config
	kafka  *broker.Client
	target Target
	pace   Pace
	// turn keeps the target to one call at a time.
	turn sync.Mutex

	// takes is the consumer's Takes, and added is told of each view that it adds.
	takes func(table string) bool
	added func(id string)

	// recorded are the IDs of the target's own list. ids has those that takes has added too.
	recorded []string
	ids      []string
	byID     map[string]*view
	byTable  map[string][]*view
	shapes   map[string]*shape
	schemas  map[string][]byte
	sources  map[string]string
}

func loadViews(ctx context.Context, c *Consumer) (*views, error) {
	recorded, err := c.Target.Views(ctx)
	if err != nil {
		return nil, err
	}
	v := &views{
		config: c.Config, kafka: c.Kafka, target: c.Target, pace: c.Target.Pace(),
		takes: c.Takes, added: func(string) {}, recorded: liveIDs(recorded),
		byID: map[string]*view{}, byTable: map[string][]*view{}, shapes: map[string]*shape{}, sources: map[string]string{},
	}
	for _, r := range recorded {
		if !r.Frozen {
			v.add(r)
		}
	}
	slices.Sort(v.ids)
	return v, nil
}

func (v *views) add(given View) {
	live := &view{given, given.ID()}
	v.ids, v.byID[live.id], v.byTable[live.Table] = append(v.ids, live.id), live, append(v.byTable[live.Table], live)
}

// of gives a table's views.
func (v *views) of(table string) []*view {
	if len(v.byTable[table]) == 0 && v.takes != nil && v.takes(table) {
		v.add(plainView(table))
		v.added(plainView(table).ID())
	}
	return v.byTable[table]
}

func liveIDs(recorded []View) (ids []string) {
	for _, r := range recorded {
		if !r.Frozen {
			ids = append(ids, r.ID())
		}
	}
	slices.Sort(ids)
	return ids
}

var errViewsChanged = errors.New("the target's views have changed")

func (v *views) requireUnchanged(ctx context.Context) error {
	v.turn.Lock()
	defer v.turn.Unlock()
	ctx, cancel := context.WithTimeout(ctx, applyTimeout)
	defer cancel()
	recorded, err := v.target.Views(ctx)
	if err == nil && !slices.Equal(liveIDs(recorded), v.recorded) {
		return errViewsChanged
	}
	return err
}

// expected lists the views that hold rows of a source.
func (v *views) expected(source string) (ids []string) {
	for _, id := range v.ids {
		if table, _ := v.config.Table(v.byID[id].Table); table.Reference == "" || table.Reference == source {
			ids = append(ids, id)
		}
	}
	return ids
}

// source spares an allocation for each record's source name.
func (v *views) source(name []byte) string {
	source, known := v.sources[string(name)]
	if !known {
		source = string(name)
		v.sources[source] = source
	}
	return source
}

// shape finds a schema by its version, and the first time has the table's views follow it.
func (v *views) shape(ctx context.Context, version []byte) (*shape, error) {
	if known := v.shapes[string(version)]; known != nil {
		return known, nil
	}
	table, err := v.readSchema(ctx, string(version))
	if err != nil {
		return nil, err
	}
	v.turn.Lock()
	defer v.turn.Unlock()
	ctx, cancel := context.WithTimeout(ctx, applyTimeout)
	defer cancel()
	s := &shape{table: table, refusals: map[*view]string{}, bySource: map[string]*schema.Table{}}
	for _, view := range v.byTable[table.Name] {
		err := view.Keying.check(table)
		if err == nil {
			err = v.target.Follow(ctx, view.View, table)
		}
		if reason, refused := errors.AsType[CannotFollow](err); refused {
			s.refusals[view] = string(reason)
		} else if err != nil {
			return nil, fmt.Errorf("follow table %s: %w", table.Name, err)
		}
	}
	v.shapes[string(version)] = s
	return s, nil
}

func (v *views) readSchema(ctx context.Context, version string) (table *schema.Table, err error) {
	if v.schemas[version] == nil {
		if v.schemas, err = v.kafka.Latest(ctx, v.kafka.Schemas); err != nil {
			return nil, err
		}
	}
	if v.schemas[version] == nil {
		return nil, fmt.Errorf("topic %s lacks schema %q: if the topic was made anew, restart capture, which publishes the present schemas again",
			v.kafka.Schemas, version)
	}
	return schema.ParseTable(v.schemas[version])
}
