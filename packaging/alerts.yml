# Prometheus alert rules for bucketshift serve. Every serve process reports the whole
# cluster, so the rules leave out the instance. They expect the job to be called bucketshift.
groups:
  - name: bucketshift
    rules:
      - alert: BucketshiftDown
        expr: absent(bucketshift_catalog_up{job="bucketshift"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No bucketshift serve reaches the catalog
          description: A move that no process is running retains WAL on its source. Run bucketshift status.

      - alert: BucketshiftConfigurationNotTakenUp
        expr: bucketshift_config_current == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has not taken up its changed configuration"
          description: It starts, resumes and recovers nothing. Its log and /healthz say why.

      - alert: BucketshiftBucketUnsettled
        expr: max without (instance) (bucketshift_unsettled_buckets) > 0
        labels: { severity: critical }
        annotations:
          summary: "A failover or a restore has left {{ $value }} buckets in need of recovery: {{ $labels.kind }}"
          description: Their writers are refused, or reach two shards. bucketshift recover says what it waits for.

      - alert: BucketshiftRecovered
        expr: sum without (instance) (increase(bucketshift_recoveries_total[15m])) > 0
        labels: { severity: info }
        annotations:
          summary: bucketshift has settled buckets after a failover or a restore
          description: The log of serve names them. A shard that was closed keeps its rows as an old copy.

      - alert: BucketshiftShardUnreachable
        expr: max without (instance) (bucketshift_shard_up) == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "bucketshift cannot reach shard {{ $labels.shard }}"
          description: Its moves wait, and their slots retain WAL.

      - alert: BucketshiftRetainsWAL
        expr: max without (instance) (bucketshift_shard_retained_wal_bytes / ignoring (shard) group_left bucketshift_max_retained_wal_bytes) > 0.5
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Slots on {{ $labels.shard }} retain {{ $value | humanizePercentage }} of max_retained_wal"
          description: bucketshift status says what the move or the subscription waits for. bucketshift cancel frees a move's WAL at once.

      - alert: BucketshiftHomeTablesStale
        expr: max without (instance, state) (bucketshift_home_subscriptions{state=~"stale|missing|disabled|not_running|handing_over"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A shard's home tables are not kept current, or no shard takes writes to them
          description: That shard may still accept old passwords and deleted users. bucketshift status has the cause and the remedy.

      - alert: BucketshiftHomeTablesLag
        expr: max without (instance) (bucketshift_home_lag_bytes) > 64 * 1024 * 1024
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The home tables on {{ $labels.shard }} are {{ $value | humanize1024 }}B of WAL behind"
          description: Their home retains that WAL. bucketshift status says how the subscription stands.

      - alert: BucketshiftHomeSubscriptionIsSynchronous
        expr: max without (instance) (bucketshift_home_synchronous_standby) == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.shard }} takes a subscription to its home tables for a synchronous standby"
          description: A commit there can be acknowledged before any standby has it. List only the standbys in synchronous_standby_names, without a *.

      - alert: BucketshiftMoveFailed
        expr: |
          max without (instance) (bucketshift_move_failed) == 1
          or max without (instance) (bucketshift_group_failed) == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The move of {{ if $labels.group }}group {{ $labels.group }}{{ else }}bucket {{ $labels.bucket }}{{ end }} has stopped, or its cutover was refused"
          description: bucketshift status has the cause and the remedy.

      - alert: BucketshiftMoveUndriven
        expr: |
          max without (instance) (bucketshift_move_live - bucketshift_move_driven - bucketshift_move_failed) == 1
          or max without (instance) (bucketshift_group_live - bucketshift_group_driven - bucketshift_group_failed) == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Nobody drives the move of {{ if $labels.group }}group {{ $labels.group }}{{ else }}bucket {{ $labels.bucket }}{{ end }}"
          description: The log of serve says why it cannot.

      - alert: BucketshiftMoveLags
        expr: |
          max without (instance) (bucketshift_move_lag_seconds) > 60
          or max without (instance) (bucketshift_group_lag_seconds) > 60
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The move of {{ if $labels.group }}group {{ $labels.group }}{{ else }}bucket {{ $labels.bucket }}{{ end }} is {{ $value | humanizeDuration }} behind"
          description: bucketshift status shows whether it can catch up.

      - alert: BucketshiftCopiesDiffer
        expr: |
          max without (instance) (bucketshift_move_mismatches * bucketshift_move_live) > 0
          or max without (instance) (bucketshift_group_mismatches * bucketshift_group_live) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} keys of {{ if $labels.group }}group {{ $labels.group }}{{ else }}bucket {{ $labels.bucket }}{{ end }} differ between {{ $labels.source }} and {{ $labels.target }}"
          description: They block the cutover. bucketshift verify lists them.

      - alert: BucketshiftUnguardedWrites
        expr: |
          max without (instance) (bucketshift_move_unguarded_writes_total * bucketshift_move_live) > 0
          or max without (instance) (bucketshift_group_unguarded_writes_total * bucketshift_group_live) > 0
        labels: { severity: warning }
        annotations:
          summary: "A writer of {{ if $labels.group }}group {{ $labels.group }}{{ else }}bucket {{ $labels.bucket }}{{ end }} skips the guard"
          description: Begin its transactions with bucketshift.enter(), or run bucketshift enforce on.

      - alert: BucketshiftLongPause
        expr: |
          max without (instance) (
            increase(bucketshift_pause_seconds_count[15m]) - ignoring (le) increase(bucketshift_pause_seconds_bucket{le="0.25"}[15m])
          ) > 0
        labels: { severity: info }
        annotations:
          summary: A cutover held its bucket's writers for more than 250 ms
          description: Lower max_pause, and such a cutover backs off instead.

      - alert: BucketshiftCleanupRefused
        expr: max without (instance) (bucketshift_refused_cleanups) > 0
        labels: { severity: warning }
        annotations:
          summary: An old copy stays, because it may hold a write that its owner lacks or other rows refer to it
          description: bucketshift status has the cause and the remedy.

      - alert: BucketshiftRebalanceStopped
        expr: max without (instance) (bucketshift_rebalance_stopped) == 1
        labels: { severity: warning }
        annotations:
          summary: A failed move or its canary has stopped the rebalance
          description: bucketshift rebalance --status has the cause and the remedy.

      - alert: BucketshiftAutoStopped
        expr: max without (instance) (bucketshift_auto_stopped) == 1
        labels: { severity: warning }
        annotations:
          summary: A failure has stopped [auto], so nothing is split or evened out
          description: bucketshift auto has the cause. Mend it, then run bucketshift auto --resume.
