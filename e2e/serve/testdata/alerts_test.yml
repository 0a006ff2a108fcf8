rule_files: [../../../packaging/alerts.yml]
tests:
  - name: a healthy move raises nothing
    interval: 1m
    input_series:
      - { series: 'bucketshift_catalog_up{job="bucketshift",instance="a"}', values: 1+0x20 }
      - { series: 'bucketshift_max_retained_wal_bytes{job="bucketshift",instance="a"}', values: 1000+0x20 }
      - { series: 'bucketshift_refused_cleanups{job="bucketshift",instance="a"}', values: 0+0x20 }
      - { series: 'bucketshift_shard_up{shard="s0",job="bucketshift",instance="a"}', values: 1+0x20 }
      - { series: 'bucketshift_shard_retained_wal_bytes{shard="s0",job="bucketshift",instance="a"}', values: 100+0x20 }
      - { series: 'bucketshift_move_live{bucket="42",source="s0",target="s1",job="bucketshift",instance="a"}', values: 1+0x20 }
      - { series: 'bucketshift_move_driven{bucket="42",source="s0",target="s1",job="bucketshift",instance="a"}', values: 1+0x20 }
      - { series: 'bucketshift_move_failed{bucket="42",source="s0",target="s1",job="bucketshift",instance="a"}', values: 0+0x20 }
      - { series: 'bucketshift_move_lag_seconds{bucket="42",source="s0",target="s1",job="bucketshift",instance="a"}', values: 0+0x20 }
      - { series: 'bucketshift_move_mismatches{bucket="42",source="s0",target="s1",job="bucketshift",instance="a"}', values: 0+0x20 }
      - { series: 'bucketshift_move_unguarded_writes_total{bucket="42",source="s0",target="s1",job="bucketshift",instance="a"}', values: 0+0x20 }
      - { series: 'bucketshift_pause_seconds_count{job="bucketshift",instance="a"}', values: 0+1x20 }
      - { series: 'bucketshift_pause_seconds_bucket{le="0.25",job="bucketshift",instance="a"}', values: 0+1x20 }
      - { series: 'bucketshift_rebalance_stopped{job="bucketshift",instance="a"}', values: 0+0x20 }
      - { series: 'bucketshift_unsettled_buckets{kind="in_doubt",job="bucketshift",instance="a"}', values: 0+0x20 }
      - { series: 'bucketshift_recoveries_total{job="bucketshift",instance="a"}', values: 3+0x20 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 15m, exp_samples: [] }
  - name: every rule can fire
    interval: 1m
    input_series:
      - { series: 'bucketshift_catalog_up{job="bucketshift",instance="a"}', values: 0+0x20 }
      - { series: 'bucketshift_config_current{job="bucketshift",instance="a"}', values: 0+0x20 }
      - { series: 'bucketshift_max_retained_wal_bytes{job="bucketshift",instance="a"}', values: 1000+0x20 }
      - { series: 'bucketshift_refused_cleanups{job="bucketshift",instance="a"}', values: 1+0x20 }
      - { series: 'bucketshift_shard_up{shard="s0",job="bucketshift",instance="a"}', values: 0+0x20 }
      - { series: 'bucketshift_shard_retained_wal_bytes{shard="s0",job="bucketshift",instance="a"}', values: 900+0x20 }
      - { series: 'bucketshift_move_live{bucket="42",source="s0",target="s1",job="bucketshift",instance="a"}', values: 1+0x20 }
      - { series: 'bucketshift_move_driven{bucket="42",source="s0",target="s1",job="bucketshift",instance="a"}', values: 0+0x20 }
      - { series: 'bucketshift_move_failed{bucket="42",source="s0",target="s1",job="bucketshift",instance="a"}', values: 0+0x20 }
      - { series: 'bucketshift_move_lag_seconds{bucket="42",source="s0",target="s1",job="bucketshift",instance="a"}', values: 90+0x20 }
      - { series: 'bucketshift_move_mismatches{bucket="42",source="s0",target="s1",job="bucketshift",instance="a"}', values: 3+0x20 }
      - { series: 'bucketshift_move_unguarded_writes_total{bucket="42",source="s0",target="s1",job="bucketshift",instance="a"}', values: 1+0x20 }
      - { series: 'bucketshift_pause_seconds_count{job="bucketshift",instance="a"}', values: 0+1x20 }
      - { series: 'bucketshift_pause_seconds_bucket{le="0.25",job="bucketshift",instance="a"}', values: 0+0x20 }
      - { series: 'bucketshift_move_failed{bucket="7",source="s0",target="s1",job="bucketshift",instance="a"}', values: 1+0x20 }
      - { series: 'bucketshift_rebalance_stopped{job="bucketshift",instance="a"}', values: 1+0x20 }
      - { series: 'bucketshift_unsettled_buckets{kind="in_doubt",job="bucketshift",instance="a"}', values: 1+0x20 }
      - { series: 'bucketshift_recoveries_total{job="bucketshift",instance="a"}', values: 0+1x20 }
      - { series: 'bucketshift_home_subscriptions{state="stale",job="bucketshift",instance="a"}', values: 1+0x20 }
      - { series: 'bucketshift_home_lag_bytes{shard="s1",job="bucketshift",instance="a"}', values: 1073741824+0x20 }
      - { series: 'bucketshift_home_synchronous_standby{shard="s0",job="bucketshift",instance="a"}', values: 1+0x20 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 15m
        exp_samples: [{ labels: "{}", value: 17 }]
  - name: a group raises what a move does
    interval: 1m
    input_series:
      - { series: 'bucketshift_catalog_up{job="bucketshift",instance="a"}', values: 1+0x20 }
      - { series: 'bucketshift_group_live{group="5",source="s0",target="s1",job="bucketshift",instance="a"}', values: 1+0x20 }
      - { series: 'bucketshift_group_driven{group="5",source="s0",target="s1",job="bucketshift",instance="a"}', values: 0+0x20 }
      - { series: 'bucketshift_group_failed{group="5",source="s0",target="s1",job="bucketshift",instance="a"}', values: 0+0x20 }
      - { series: 'bucketshift_group_lag_seconds{group="5",source="s0",target="s1",job="bucketshift",instance="a"}', values: 90+0x20 }
      - { series: 'bucketshift_group_mismatches{group="5",source="s0",target="s1",job="bucketshift",instance="a"}', values: 3+0x20 }
      - { series: 'bucketshift_group_unguarded_writes_total{group="5",source="s0",target="s1",job="bucketshift",instance="a"}', values: 1+0x20 }
      - { series: 'bucketshift_group_failed{group="6",source="s0",target="s1",job="bucketshift",instance="a"}', values: 1+0x20 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 15m
        exp_samples: [{ labels: "{}", value: 5 }]
  - name: home tables
    interval: 1m
    input_series:
      - { series: 'bucketshift_home_subscriptions{state="current",job="bucketshift",instance="a"}', values: 2+0x20 }
      - { series: 'bucketshift_home_subscriptions{state="retired",job="bucketshift",instance="a"}', values: 1+0x20 }
      # A restart that serve repairs at once, and then a trouble that changes its form and stays.
      - { series: 'bucketshift_home_subscriptions{state="stale",job="bucketshift",instance="a"}', values: 0 1 0 0 0 1 0+0x14 }
      - { series: 'bucketshift_home_subscriptions{state="not_running",job="bucketshift",instance="a"}', values: 0+0x5 1+0x14 }
      - { series: 'bucketshift_home_lag_bytes{shard="s1",job="bucketshift",instance="a"}', values: 0+0x4 1073741824+0x15 }
      - { series: 'bucketshift_home_synchronous_standby{shard="s0",job="bucketshift",instance="a"}', values: 0+0x4 1+0x15 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname=~"BucketshiftHome.*",alertstate="firing"}', eval_time: 4m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertname=~"BucketshiftHome.*",alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="BucketshiftHomeSubscriptionIsSynchronous"}', value: 1 }
      - expr: count by (alertname) (ALERTS{alertname=~"BucketshiftHome.*",alertstate="firing"})
        eval_time: 7m
        exp_samples:
          - { labels: '{alertname="BucketshiftHomeSubscriptionIsSynchronous"}', value: 1 }
          - { labels: '{alertname="BucketshiftHomeTablesStale"}', value: 1 }
    alert_rule_test:
      - alertname: BucketshiftHomeTablesLag
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, shard: s1, job: bucketshift }
            exp_annotations:
              summary: The home tables on s1 are 1GiB of WAL behind
              description: Their home retains that WAL. bucketshift status says how the subscription stands.
