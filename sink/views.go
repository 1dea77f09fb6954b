package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema"
)

// view is a View with its ID worked out.
type view struct {
	View
	id string
}

// shape is one version of a table's schema. refusals has the reason for each view that cannot hold its rows.
type shape struct {
	table    *schema.Table
	refusals map[*view]string
	// selectors has one for each view with a Selection.
	selectors map[*view]*selector
	// bySource holds the table as each source has it, if it can have local rows.
	bySource map[string]*schema.Table
}

func newShape(table *schema.Table) *shape {
	return &shape{
		table: table, refusals: map[*view]string{}, selectors: map[*view]*selector{},
		bySource: map[string]*schema.Table{},
	}
}

// on is Table.On. It gives the same pointer each time, since targets cache by pointer.
func (s *shape) on(source string) *schema.Table {
	if !s.table.HasLocalRows() {
		return s.table
	}
	if s.bySource[source] == nil {
		s.bySource[source] = s.table.On(source)
	}
	return s.bySource[source]
}

// views is one session's knowledge of the target's views, and of the shapes that they have followed.
type views struct {
	config  *config.Config
	kafka   *broker.Client
	target  Target
	pace    Pace
	calling sync.Mutex

	// takes is the consumer's Takes, and added is told of each view that it adds.
	takes func(table string) bool
	added func(id string)

	// recorded are the IDs of the views that the target lists, and ids also has those that takes has added.
	recorded []string
	ids      []string
	// created are the IDs of the views that setup has made in the target and that are not lost, be they frozen or not.
	created []string
	// keepsRows is set if any view may hold rows that were stored under another ID.
	keepsRows bool
	byID      map[string]*view
	byTable   map[string][]*view
	shapes    map[string]*shape
	schemas   map[string][]byte
	sources   map[string]string
	controls  lastProgress
	// omittedColumns is what omittedHeader lists.
	omittedHeader  string
	omittedColumns []string
}

func loadViews(ctx context.Context, c *Consumer) (*views, error) {
	recorded, err := c.Target.Views(ctx)
	if err != nil {
		return nil, err
	}
	v := &views{
		config: c.Config, kafka: c.Kafka, target: c.Target, pace: c.Target.Pace(),
		takes: c.Takes, added: func(string) {}, recorded: liveIDs(recorded),
		byID: map[string]*view{}, byTable: map[string][]*view{}, shapes: map[string]*shape{},
		sources: map[string]string{}, controls: lastProgress{},
	}
	for _, r := range recorded {
		if r.live() {
			v.add(r)
		}
		v.keepsRows = v.keepsRows || r.KeepsRows
		if r.Nonce != "" && !r.Lost {
			v.created = append(v.created, r.ID())
		}
	}
	slices.Sort(v.ids)
	return v, nil
}

func (v *views) add(given View) {
	live := &view{given, given.ID()}
	v.ids, v.byID[live.id] = append(v.ids, live.id), live
	v.byTable[live.Table] = append(v.byTable[live.Table], live)
}

// ofTable gives a table's views.
func (v *views) ofTable(table string) []*view {
	if len(v.byTable[table]) == 0 && v.takes != nil && v.takes(table) {
		v.add(plainView(table))
		v.added(plainView(table).ID())
	}
	return v.byTable[table]
}

// holdsRows tells whether the target still has what it stored for a view.
func (v *views) holdsRows(id string) bool {
	return v.keepsRows || v.byID[id] != nil || slices.Contains(v.created, id)
}

func liveIDs(recorded []View) (ids []string) {
	for _, r := range recorded {
		if r.live() {
			ids = append(ids, r.ID())
		}
	}
	slices.Sort(ids)
	return ids
}

var errViewsChanged = errors.New("the target's views have changed")

// call keeps the target to one call at a time, and bounds that call.
func (v *views) call(ctx context.Context, timeout time.Duration, do func(context.Context) error) error {
	v.calling.Lock()
	defer v.calling.Unlock()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return do(ctx)
}

// watch gives errViewsChanged once a view has been added, frozen, removed or lost.
func (v *views) watch(ctx context.Context) (err error) {
	stamped, _ := v.target.(Stamped)
	lossRecheck := time.Duration(len(v.recorded)) * time.Second / viewsPerSecond
	lastStamp, listed := "", time.Now()
	for err == nil && retry.Sleep(ctx, retry.UntilNext(viewsRecheck)) == nil {
		err = v.call(ctx, applyTimeout, func(ctx context.Context) error {
			if stamped != nil && lossRecheck > viewsRecheck {
				stamp, err := stamped.ViewsStamp(ctx)
				if err != nil || stamp == lastStamp && time.Since(listed) < lossRecheck {
					return err
				}
				lastStamp, listed = stamp, time.Now()
			}
			recorded, err := v.target.Views(ctx)
			if err == nil && !slices.Equal(liveIDs(recorded), v.recorded) {
				return errViewsChanged
			}
			return err
		})
	}
	return cmp.Or(err, context.Cause(ctx))
}

// ofSource lists the IDs of the views that hold rows of a source.
func (v *views) ofSource(source string) (ids []string) {
	for _, id := range v.ids {
		if table, _ := v.config.Table(v.byID[id].Table); table.Reference == "" || table.Reference == source {
			ids = append(ids, id)
		}
	}
	return ids
}

// intern spares an allocation for each record's source name.
func (v *views) intern(name []byte) string {
	source, known := v.sources[string(name)]
	if !known {
		source = string(name)
		v.sources[source] = source
	}
	return source
}

// shape finds a schema by its version. The first time, it has the target make each of the table's views follow it.
func (v *views) shape(ctx context.Context, version []byte) (*shape, error) {
	if known := v.shapes[string(version)]; known != nil {
		return known, nil
	}
	table, err := v.readSchema(ctx, string(version))
	if err != nil {
		return nil, err
	}
	s := newShape(table)
	for _, view := range v.byTable[table.Name] {
		seen, err := s.seenBy(view, v.config.MaskKey)
		if err = cmp.Or(view.Keying.check(table), err); err == nil {
			err = v.call(ctx, applyTimeout, func(ctx context.Context) error {
				return v.target.Follow(ctx, view.View, seen)
			})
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
		return nil, fmt.Errorf("topic %s lacks schema %q: "+
			"if the topic was made anew, restart capture, which publishes the present schemas again",
			v.kafka.Schemas, version)
	}
	return schema.ParseTable(v.schemas[version])
}
