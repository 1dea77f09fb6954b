// Package sinktest is the contract that every target keeps, as one suite of tests, and what a test needs
// to feed a target without a shard. A package that uses it calls stacktest.Main from its TestMain.
package sinktest

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// Subject is a kind of target. Its functions are called concurrently, for different pipelines.
type Subject struct {
	// Open makes a target for the pipeline of this name, whose Plan gives one view of Orders that stores
	// at least email and note. A second call with the same name gives another writer to the same store.
	// The suite prepares the target, creates the view and closes the target. Config(name) is a place to start.
	Open func(t *testing.T, name string) managed.Target
	// Read gives the serving view's rows in any order, by the query that a user would make. The target is refreshed.
	// It fills in Coupon if the view has that column, and for RunShapes also Home: see ParseRow.
	Read func(t *testing.T, name string) []Row
	// Fences says that work and checkpoints share a transaction, which a revision that is not the highest fails with
	// ErrFenced.
	Fences bool
	// FixedKey says that a view stores its rows by the key's columns, so that any change to those takes a rebuild.
	FixedKey bool
	// Losses are, for a managed.Marker, the ways in which somebody else could take rows from a view, by their names.
	Losses map[string]Loss
	// Unmark removes a view's marker, and leaves its data as a release without markers stored it.
	Unmark func(t *testing.T, name string, view sink.View)
}

// concurrency is the suite's own, because its tests wait for servers far more than they compute.
const concurrency = 4

// suite runs each test in a pipeline of its own.
type suite struct {
	t       *testing.T
	subject Subject
	tests   errgroup.Group
}

func newSuite(t *testing.T, subject Subject) *suite {
	s := &suite{t: t, subject: subject}
	s.tests.SetLimit(concurrency)
	return s
}

func (s *suite) run(name string, partitions int, test func(*pipeline)) {
	s.runWith(name, partitions, [2]*schema.Table{}, test)
}

// runWith takes the shapes that the shards a and b start with. A nil one is Orders.
func (s *suite) runWith(name string, partitions int, shapes [2]*schema.Table, test func(*pipeline)) {
	s.tests.Go(func() error {
		s.t.Run(name, func(t *testing.T) { test(newPipeline(t, s.subject, partitions, shapes)) })
		return nil
	})
}

func (s *suite) wait() { _ = s.tests.Wait() } // failures are reported through t

// Run tests a kind of target against the contract. RunShapes has the rest of it.
func Run(t *testing.T, subject Subject) {
	s := newSuite(t, subject)
	defer s.wait()
	run := s.run
	run("a random history in one partition", 1, randomHistory(1))
	run("a random history in small batches with crashes", 3, randomHistory(3))
	run("follows inserts, updates and deletes across restarts", 2, followsChanges)
	run("keeps a row that is deleted and inserted again", 1, keepsReinsertedRows)
	run("keeps equal primary keys of different shard keys apart", 1, keepsShardKeysApart)
	run("does not step back for repeats", 1, ignoresRepeats)
	run("stores a row that came in pieces", 1, storesPieces)
	run("follows an added column", 1, followsAddedColumn)
	run("sweeps only older rows of the source", 2, sweepsOlderRows)
	run("sweeps only its own partition", 2, sweepsOwnPartition)
	run("sweeps only the keys in scope", 1, sweepsKeys)
	run("sweeps only the rows of a dropped partition", 2, sweepsRegions)
	run("sweeps no live row when a begin is stored twice", 1, survivesRepeatedBegin)
	run("keeps a row whose update changed nothing during a backfill", 1, keepsUnchangedUpdate)
	run("keeps what follows a truncate in the same batch", 2, truncates)
	run("ends right when a batch is applied again", 1, survivesReplay)
	run("is not stepped back by a stale writer", 1, resistsStaleWriter)
	run("keeps the highest revision of a checkpoint", 1, keepsHighestRevision)
	run("fills a new generation beside the old and swaps them", 2, swapsGenerations)
	run("prepares once and leaves nothing when destroyed", 1, preparesAndDestroys)
	run("audits what users can read", 2, audits)
	if len(subject.Losses) > 0 {
		run("replaces a view whose data is lost", 1, replacesLostViews)
		run("marks a view of an earlier release and keeps it complete", 1, marksEarlierView)
	}
}

// pipeline is one test's log and target, with one serving view.
type pipeline struct {
	*Log
	t       *testing.T
	subject Subject
	target  managed.Target
	view    sink.View
	a, b    *Source
}

func newPipeline(t *testing.T, subject Subject, partitions int, shapes [2]*schema.Table) *pipeline {
	p := &pipeline{Log: NewLog(t, partitions), t: t, subject: subject}
	p.a, p.b = &Source{Name: "a", Era: 1, Shape: shapes[0]}, &Source{Name: "b", Era: 1, Shape: shapes[1]}
	p.target = p.open()
	p.view = Install(t, p.target, Shapes(p.shapes()...))[0]
	return p
}

// shapes are those that the shards have now.
func (p *pipeline) shapes() []*schema.Table {
	return []*schema.Table{p.a.orders(Row{}).On(p.a.Name), p.b.orders(Row{}).On(p.b.Name)}
}

func (p *pipeline) open() managed.Target {
	target := p.subject.Open(p.t, p.Config.Name)
	p.t.Cleanup(target.Close)
	return target
}

func (p *pipeline) run(steps []managed.Step) {
	p.t.Helper()
	require.NoError(p.t, managed.Run(p.t.Context(), steps))
}

// apply writes the records and has a new consumer catch up.
func (p *pipeline) apply(records ...Record) {
	p.t.Helper()
	p.Write(records...)
	p.CatchUp(p.target)
}

func (p *pipeline) expect(rows ...Row) {
	p.t.Helper()
	require.NoError(p.t, p.target.Refresh(p.t.Context()))
	require.ElementsMatch(p.t, rows, p.subject.Read(p.t, p.Config.Name),
		"list A is expected, and list B is what the target holds")
}

func newNonce() string { return strings.ToLower(rand.Text()[:8]) }
