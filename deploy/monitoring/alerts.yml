# Every process with the api role reports the whole pipeline, so the rules first merge their series.
groups:
  - name: shardstream
    rules:
      - alert: ShardstreamCaptureStopped
        expr: |
          (
            max without (instance, pod, state) (shardstream_slot_state{state="active"}) == 0
            or max without (instance, pod) (shardstream_capture_failing) == 1
            or max without (instance, pod) (shardstream_capture_stalled) == 1
          )
          unless max without (instance, pod) (shardstream_shard_paused) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Shard {{ $labels.shard }} is not being captured, and keeps its WAL."
          runbook_url: docs/runbook.md#capture-has-stopped

      - alert: ShardstreamShardUnreachable
        expr: max without (instance, pod) (shardstream_shard_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Shard {{ $labels.shard }} does not answer."
          runbook_url: docs/runbook.md#capture-has-stopped

      - alert: ShardstreamKafkaUnreachable
        expr: max without (instance, pod) (shardstream_kafka_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Kafka does not answer, so no shard is being captured.
          runbook_url: docs/runbook.md#capture-has-stopped

      # Keep the threshold well below shardstream_slot_limit_bytes, where capture gives up the slot.
      - alert: ShardstreamRetainedWALGrowing
        expr: |
          max without (instance, pod) (shardstream_slot_retained_bytes) > 2 * 2^30
          and max without (instance, pod) (delta(shardstream_slot_retained_bytes[15m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The slot on shard {{ $labels.shard }} keeps {{ $value | humanize1024 }}B of WAL, and rising."
          runbook_url: docs/runbook.md#retained-wal-is-growing

      - alert: ShardstreamSlotGivenUp
        expr: max without (instance, pod) (shardstream_slot_given_up) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Capture gave up its slot on shard {{ $labels.shard }} to save the disk, and has no new one yet."
          runbook_url: docs/runbook.md#retained-wal-is-growing

      - alert: ShardstreamTargetBehind
        expr: |
          min without (instance, pod) (shardstream_target_lag_seconds) > 60
          unless ignoring (target) max without (instance, pod) (shardstream_shard_paused) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Target {{ $labels.target }} is {{ $value | humanizeDuration }} behind shard {{ $labels.shard }}."
          runbook_url: docs/runbook.md#a-target-is-behind

      # A target that has never heard from a shard has no lag to show.
      - alert: ShardstreamTargetNotStarted
        expr: |
          max without (instance, pod) (shardstream_target_whole)
          unless max without (instance, pod) (shardstream_target_lag_seconds)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Target {{ $labels.target }} has not heard from shard {{ $labels.shard }}. Does a process run its role?"
          runbook_url: docs/runbook.md#a-target-is-behind

      - alert: ShardstreamTargetUnreachable
        expr: max without (instance, pod) (shardstream_target_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Target {{ $labels.target }} does not answer."
          runbook_url: docs/runbook.md#a-target-is-behind

      - alert: ShardstreamLookupsUnavailable
        expr: |
          sum without (instance, pod, status) (rate(shardstream_lookup_seconds_count{status="503"}[5m]))
          / sum without (instance, pod, status) (rate(shardstream_lookup_seconds_count[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of lookups in {{ $labels.index }} answer 503."
          runbook_url: docs/runbook.md#lookups-answer-503

      # With several pipelines in one Prometheus, copy this rule for each job.
      - alert: ShardstreamAPIMissing
        expr: absent(shardstream_kafka_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No process with the api role is scraped. Lookups may be down, and the other alerts are blind.
          runbook_url: docs/runbook.md#lookups-answer-503

      - alert: ShardstreamNewEra
        expr: |
          max without (instance, pod) (shardstream_shard_era)
          > min without (instance, pod) (min_over_time(shardstream_shard_era[30m]) > 0)
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} has started era {{ $value }}, and may be backfilled again."
          runbook_url: docs/runbook.md#a-new-era-has-started

      - alert: ShardstreamBackfillFailing
        expr: max without (instance, pod) (shardstream_backfills_failing) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A backfill on shard {{ $labels.shard }} keeps failing."
          runbook_url: docs/runbook.md#a-backfill-is-failing

      - alert: ShardstreamViewPaused
        expr: max without (instance, pod) (shardstream_target_paused_views) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A view in {{ $labels.target }} cannot follow shard {{ $labels.shard }}."
          runbook_url: docs/runbook.md#a-view-is-paused

      - alert: ShardstreamTopicLost
        expr: |
          max without (instance, pod) (shardstream_topic_exists) == 0
          or max without (instance, pod) (shardstream_target_log_lost) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The topic is gone, or no longer has records that a target needs.
          runbook_url: docs/runbook.md#the-topic-is-lost

      - alert: ShardstreamDeadLetters
        expr: max without (instance, pod) (shardstream_target_dead_letters) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Target {{ $labels.target }} lacks {{ $value }} rows that it rejected."
          runbook_url: docs/runbook.md#dead-letters

      - alert: ShardstreamAuditNeedsOperator
        expr: max without (instance, pod) (shardstream_audit_problem) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "View {{ $labels.view }} in {{ $labels.target }} has wrong rows that the audit leaves alone, or cannot be compared."
          runbook_url: docs/runbook.md#the-audit-reports-a-problem

      - alert: ShardstreamAuditMendedRows
        expr: max without (instance, pod) (delta(shardstream_audit_mended_rows[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The audit has mended rows of view {{ $labels.view }} in {{ $labels.target }}."
          runbook_url: docs/runbook.md#the-audit-has-mended-rows

      - alert: ShardstreamShardsDisagree
        expr: max without (instance, pod) (shardstream_conflicts) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} disagrees with another about some rows: {{ $labels.kind }}."
          runbook_url: docs/runbook.md#shards-disagree-about-a-row

      - alert: ShardstreamControlDatabaseDown
        expr: max without (instance, pod) (shardstream_control_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The control database does not answer, so placement cannot change.
          runbook_url: docs/runbook.md#the-control-database-is-down

      # A failed pass is repeated after an hour, so this fires once two have failed in a row.
      - alert: ShardstreamSearchExpungeFailing
        expr: sum without (instance, pod) (increase(shardstream_search_expunge_failures_total[80m])) > 0
        for: 90m
        labels: {severity: warning}
        annotations:
          summary: Old documents cannot be merged away, so deleted values will outlast the erasure deadline.
          runbook_url: docs/runbook.md#background-work-is-failing

      - alert: ShardstreamAnalyticsPurgeFailing
        expr: sum without (instance, pod) (increase(shardstream_analytics_purge_failures_total[80m])) > 0
        for: 90m
        labels: {severity: warning}
        annotations:
          summary: ClickHouse cannot be purged, so deleted values will outlast the erasure deadline.
          runbook_url: docs/runbook.md#background-work-is-failing

      - alert: ShardstreamClaimCleanupFailing
        expr: sum without (instance, pod) (increase(shardstream_claim_cleanup_failures_total[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Expired claims of {{ $labels.index }} cannot be removed, and their keys stay in the store."
          runbook_url: docs/runbook.md#background-work-is-failing
