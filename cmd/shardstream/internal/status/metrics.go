package status

import (
	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/telemetry"
)

var (
	shardUp     = telemetry.NewReading("shard_up", "1 if the shard answers and is set up.", "shard")
	shardPaused = telemetry.NewReading("shard_paused", "1 while an operator has paused the shard.", "shard")
	shardEra    = telemetry.NewReading("shard_era",
		"The shard's era, which rises when its history may have broken.", "shard")
	shardReader    = telemetry.NewReading("shard_reader", "1 for the process that reads the shard.", "shard", "process")
	captureFailing = telemetry.NewReading("capture_failing",
		"1 from an error of the shard's capture until it has recovered.", "shard")
	captureStalled = telemetry.NewReading("capture_stalled", "1 while the shard's capture makes no progress.", "shard")
	slotInState    = telemetry.NewReading("slot_state",
		"1 for the state that the shard's replication slot is in.", "shard", "state")
	slotRetained = telemetry.NewReading("slot_retained_bytes",
		"WAL that the slot keeps on the shard's disk.", "shard")
	slotLimit   = telemetry.NewReading("slot_limit_bytes", "Retained WAL at which capture gives up the slot.", "shard")
	slotGivenUp = telemetry.NewReading("slot_given_up",
		"1 from when capture gives up the slot until there is a new one.", "shard")
	slotLag          = telemetry.NewReading("slot_lag_bytes", "WAL that Kafka is not yet known to have.", "shard")
	backfillsOpen    = telemetry.NewReading("backfills_open", "Backfills that are running or queued.", "shard")
	backfillsFailing = telemetry.NewReading("backfills_failing", "Open backfills whose last attempt failed.", "shard")
	tablesLeftOut    = telemetry.NewReading("tables_left_out",
		"Tables that a pattern matches and that cannot be captured.", "shard")
	backfillProgress = telemetry.NewReading("backfill_progress_ratio",
		"How much of a table its oldest open backfill has read.", "shard", "table")

	conflictsFound = telemetry.NewReading("conflicts", "Findings of rows that shards disagree about.", "shard", "kind")
	tablesScanning = telemetry.NewReading("conflict_scans_open", "Tables not yet compared with other shards.", "shard")

	problemsListed = telemetry.NewReading("problems", "Problems that status lists.")

	kafkaUp     = telemetry.NewReading("kafka_up", "1 if Kafka answers.")
	topicExists = telemetry.NewReading("topic_exists", "1 if Kafka has the topic of changes.")
	controlUp   = telemetry.NewReading("control_up", "1 if the control database answers.")

	moveOpen     = telemetry.NewReading("move_open", "1 while a move between shards is open.")
	moveSwitched = telemetry.NewReading("move_switched_ratio", "How much of the open move has had its writes switched.")

	targetUp      = telemetry.NewReading("target_up", "1 if the target answers and is set up.", "target")
	targetStalled = telemetry.NewReading("target_stalled", "1 while the target makes no progress.", "target")
	targetBacklog = telemetry.NewReading("target_backlog_records",
		"Records in Kafka that the target has not applied.", "target")
	targetDeadLetters = telemetry.NewReading("target_dead_letters",
		"Rows that the target has rejected and still lacks.", "target")
	targetLeftOut = telemetry.NewReading("target_tables_left_out",
		"Tables that a pattern matches and that the target cannot hold.", "target")
	targetDuplicates = telemetry.NewReading("target_duplicate_keys",
		"Keys that several rows have in a store's unique indexes.", "target")
	targetLogLost = telemetry.NewReading("target_log_lost",
		"1 if the topic no longer continues where the target's checkpoints end.", "target")
	targetLag = telemetry.NewReading("target_lag_seconds",
		"Age of the shard's last heartbeat that the target has applied.", "target", "shard")
	targetComplete = telemetry.NewReading("target_whole",
		"1 if every view of the target has all of the shard's rows.", "target", "shard")
	targetPaused = telemetry.NewReading("target_paused_views",
		"Views that cannot follow the shard until an operator acts.", "target", "shard")
)

func gauge(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

// Metrics reports the status as metrics. It leaves out the values that could not be read, and all shard keys.
func (m *Monitor) Metrics(report telemetry.Report) {
	s := m.status()
	for _, shard := range s.Shards {
		shard.report(report)
	}
	for _, target := range s.Targets {
		target.report(report)
	}
	s.Audit.report(report)
	report(controlUp, gauge(s.Control.State != unreachable))
	if len(s.Control.Problems) == 0 {
		report(moveOpen, gauge(s.Move != nil))
	}
	if s.Move != nil {
		report(moveSwitched, float64(s.Move.Writes)/float64(max(1, s.Move.Units)))
	}
	report(problemsListed, float64(len(s.Problems())))
	report(kafkaUp, gauge(s.Kafka.State != unreachable))
	if s.Kafka.State != unreachable {
		report(topicExists, gauge(s.Kafka.State == "up"))
	}
}

func (s *Shard) report(report telemetry.Report) {
	report(shardUp, gauge(s.State != unreachable), s.Name)
	if s.State == unreachable {
		return
	}
	report(shardPaused, gauge(s.State == "paused"), s.Name)
	if s.Reader != "" {
		report(shardReader, 1, s.Name, s.Reader)
	}
	report(shardEra, float64(s.Era), s.Name)
	report(captureFailing, gauge(s.Failing), s.Name)
	report(captureStalled, gauge(s.Stalled), s.Name)
	report(tablesLeftOut, float64(len(s.LeftOut)), s.Name)
	conflicts := lists.Group(s.Conflicts, func(finding conflict.Finding) conflict.Kind { return finding.Kind })
	for _, kind := range []conflict.Kind{conflict.Collision, conflict.Misplaced, conflict.DifferingCopy} {
		report(conflictsFound, float64(len(conflicts[kind])), s.Name, string(kind))
	}
	report(tablesScanning, float64(len(s.Scanning)), s.Name)
	report(slotRetained, float64(s.RetainedWAL), s.Name)
	report(slotLimit, float64(s.WALLimit), s.Name)
	report(slotGivenUp, gauge(s.GivenUp), s.Name)
	report(slotLag, float64(s.Lag), s.Name)
	for _, state := range slotStates {
		report(slotInState, gauge(s.Slot == state), s.Name, state)
	}
	failing, reported := 0.0, map[string]bool{}
	for _, backfill := range s.Backfills {
		failing += gauge(backfill.Failing)
		if !reported[backfill.Table] {
			reported[backfill.Table] = true
			report(backfillProgress, backfill.Percent/100, s.Name, backfill.Table)
		}
	}
	report(backfillsOpen, float64(len(s.Backfills)), s.Name)
	report(backfillsFailing, failing, s.Name)
}

func (t *Target) report(report telemetry.Report) {
	report(targetUp, gauge(t.State != unreachable), t.Name)
	if t.State != unreachable || t.Stalled {
		report(targetStalled, gauge(t.Stalled), t.Name)
	}
	if t.counted.deadLetters {
		report(targetDeadLetters, float64(t.DeadLetters), t.Name)
		report(targetLeftOut, float64(len(t.LeftOut)), t.Name)
	}
	if t.counted.duplicates {
		keys := 0
		for _, index := range t.Duplicates {
			keys += index.Keys
		}
		report(targetDuplicates, float64(keys), t.Name)
	}
	if t.counted.backlog {
		report(targetBacklog, float64(t.Backlog), t.Name)
	}
	if t.counted.backlog || t.State == "stopped" {
		report(targetLogLost, gauge(t.State == "stopped"), t.Name)
	}
	for _, from := range t.Shards {
		report(targetComplete, gauge(len(from.Loading) == 0), t.Name, from.Name)
		report(targetPaused, float64(len(from.Paused)), t.Name, from.Name)
		if from.LagSeconds != nil {
			report(targetLag, *from.LagSeconds, t.Name, from.Name)
		}
	}
}
