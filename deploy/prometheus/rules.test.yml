# Run with: promtool test rules deploy/prometheus/rules.test.yml
# Series have a sample a minute. A check without exp_alerts expects silence.
rule_files: [rules.yml]

tests:
  - name: a target that stays down, but not one that restarts
    interval: 1m
    input_series:
      - {series: 'up{job="cobuy", instance="a"}', values: '1 1 0x10'}
      - {series: 'up{job="cobuy", instance="b"}', values: '1 1 1 1 0 0 1x6'}
    alert_rule_test:
      - {alertname: CobuyDown, eval_time: 3m}
      - alertname: CobuyDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: page, job: cobuy, instance: a}
            exp_annotations:
              summary: cobuy a does not answer.
              runbook: docs/runbook.md#cobuydown

  - name: no target at all
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: '1x10'}
    alert_rule_test:
      - alertname: CobuyDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: page, job: cobuy}
            exp_annotations:
              summary: cobuy (no target) does not answer.
              runbook: docs/runbook.md#cobuydown

  - name: lag that grows or stands still, but not a backlog that drains
    interval: 1m
    input_series:
      - {series: 'cobuy_consumer_lag{topic="growing", partition="0"}', values: '0+400x30'}
      - {series: 'cobuy_consumer_lag{topic="stuck", partition="0"}', values: '5000x30'}
      - {series: 'cobuy_consumer_lag{topic="draining", partition="0"}', values: '900000-20000x30'}
      - {series: 'cobuy_consumer_lag{topic="small", partition="0"}', values: '0+10x30'}
    alert_rule_test:
      - alertname: CobuyLagGrowing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: page, topic: growing}
            exp_annotations:
              summary: Ingest is not catching up with growing.
              runbook: docs/runbook.md#cobuylaggrowing
          - exp_labels: {severity: page, topic: stuck}
            exp_annotations:
              summary: Ingest is not catching up with stuck.
              runbook: docs/runbook.md#cobuylaggrowing

  - name: a worker that has lost its partitions
    interval: 1m
    input_series:
      - {series: 'cobuy_consumer_lag{topic="cobuy.shards", partition="0"}', values: '0 0 stale'}
    alert_rule_test:
      - alertname: CobuyShardsUnread
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Only 0 of the 12 shards have a worker that reads orders.
              runbook: docs/runbook.md#cobuyshardsunread

  - name: silence at a busy hour, but not in a quiet night
    interval: 1m
    input_series:
      - {series: 'cobuy_orders_total{outcome="applied"}', values: '0x30 0+10x60 600x1410'}
    alert_rule_test:
      - {alertname: CobuyNoOrders, eval_time: 1465m}
      - alertname: CobuyNoOrders
        eval_time: 1490m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: No order has been counted for half an hour, at a time that was busy yesterday.
              runbook: docs/runbook.md#cobuynoorders

  - name: a restore that stops, but not a slow one
    interval: 1m
    input_series:
      - {series: 'cobuy_recovery_ratio{instance="a"}', values: '0 0.2 0.4x30'}
      - {series: 'cobuy_recovery_ratio{instance="b"}', values: '0+0.01x30'}
      - {series: 'cobuy_recovery_ratio{instance="c"}', values: '1x30'}
    alert_rule_test:
      - alertname: CobuyRestoreStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: page, instance: a}
            exp_annotations:
              summary: a has stopped restoring its state.
              runbook: docs/runbook.md#cobuyrestorestuck

  - name: one event in twenty rejected, after a time of one in a thousand
    interval: 1m
    input_series:
      - {series: 'cobuy_orders_total{outcome="applied"}', values: '0+950x60'}
      - {series: 'cobuy_orders_total{outcome="forwarded"}', values: '0+900x60'}
      - {series: 'cobuy_orders_total{outcome="rejected"}', values: '0+1x29 30+50x30'}
    alert_rule_test:
      - {alertname: CobuyDeadLetters, eval_time: 29m}
      - alertname: CobuyDeadLetters
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: 5% of order events are being rejected.
              runbook: docs/runbook.md#cobuydeadletters

  - name: a slow tail on one interface
    interval: 1m
    input_series:
      - {series: 'cobuy_lookup_seconds_bucket{interface="http", le="0.05"}', values: '0+950x20'}
      - {series: 'cobuy_lookup_seconds_bucket{interface="http", le="0.5"}', values: '0+1000x20'}
      - {series: 'cobuy_lookup_seconds_bucket{interface="http", le="+Inf"}', values: '0+1000x20'}
      - {series: 'cobuy_lookup_seconds_bucket{interface="kafka", le="0.05"}', values: '0+995x20'}
      - {series: 'cobuy_lookup_seconds_bucket{interface="kafka", le="0.5"}', values: '0+1000x20'}
      - {series: 'cobuy_lookup_seconds_bucket{interface="kafka", le="+Inf"}', values: '0+1000x20'}
    alert_rule_test:
      - alertname: CobuySlowLookups
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: page, interface: http}
            exp_annotations:
              summary: More than 1% of http lookups take over 50 ms.
              runbook: docs/runbook.md#cobuyslowlookups

  - name: one server behind the orders
    interval: 1m
    input_series:
      - {series: 'cobuy_freshness_seconds_bucket{instance="a", le="5"}', values: '0+10x20'}
      - {series: 'cobuy_freshness_seconds_bucket{instance="a", le="30"}', values: '0+100x20'}
      - {series: 'cobuy_freshness_seconds_bucket{instance="a", le="+Inf"}', values: '0+100x20'}
      - {series: 'cobuy_freshness_seconds_bucket{instance="b", le="5"}', values: '0+99x20'}
      - {series: 'cobuy_freshness_seconds_bucket{instance="b", le="30"}', values: '0+100x20'}
      - {series: 'cobuy_freshness_seconds_bucket{instance="b", le="+Inf"}', values: '0+100x20'}
    alert_rule_test:
      - alertname: CobuyLookupsBehind
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: ticket, instance: a}
            exp_annotations:
              summary: Orders take over 5 s to reach the lookups of a.
              runbook: docs/runbook.md#cobuylookupsbehind

  - name: half the lookups fall back, which matters once there is traffic
    interval: 1m
    input_series:
      - {series: 'cobuy_lookups_total{method="ranker"}', values: '0+1x29 30+100x30'}
      - {series: 'cobuy_lookups_total{method="best sellers"}', values: '0+1x29 30+100x30'}
    alert_rule_test:
      - {alertname: CobuyManyFallbacks, eval_time: 29m}
      - alertname: CobuyManyFallbacks
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: 50% of lookups get only best sellers.
              runbook: docs/runbook.md#cobuymanyfallbacks

  - name: an hourly job idle for 4 hours and a daily one for 51, but not a daily one for 28
    interval: 1m
    input_series:
      - {series: 'cobuy_job_last_success_timestamp_seconds{model="bundles"}', values: '0x240'}
      - {series: 'cobuy_job_last_success_timestamp_seconds{model="trends"}', values: '-169200x240'}
      - {series: 'cobuy_job_last_success_timestamp_seconds{model="demand"}', values: '-86400x240'}
    alert_rule_test:
      - {alertname: CobuyReleaseStale, eval_time: 2h}
      - alertname: CobuyReleaseStale
        eval_time: 4h
        exp_alerts:
          - exp_labels: {severity: ticket, model: bundles}
            exp_annotations:
              summary: The bundles job has missed two runs.
              runbook: docs/runbook.md#cobuyreleasestale
          - exp_labels: {severity: ticket, model: trends}
            exp_annotations:
              summary: The trends job has missed two runs.
              runbook: docs/runbook.md#cobuyreleasestale

  - name: a service that has waited hours for its first release
    interval: 1m
    input_series:
      - {series: 'cobuy_job_failed{model="bundles"}', values: '0x200'}
      - {series: 'cobuy_release_info{model="bundles", release="1"}', values: '_x190 1x10'}
    alert_rule_test:
      - {alertname: CobuyNoRelease, eval_time: 2h}
      - alertname: CobuyNoRelease
        eval_time: 185m
        exp_alerts:
          - exp_labels: {severity: ticket, model: bundles}
            exp_annotations:
              summary: Bundles have never been trained, so lookups come from live counts alone.
              runbook: docs/runbook.md#cobuynorelease
      - {alertname: CobuyNoRelease, eval_time: 195m}

  - name: a refusal, until a later release passes
    interval: 1m
    input_series:
      - {series: 'cobuy_release_refused{model="bundles", instance="a"}', values: '0 1x10 0x5'}
      - {series: 'cobuy_release_refused{model="bundles", instance="b"}', values: '0 1x10 0x5'}
    alert_rule_test:
      - alertname: CobuyReleaseRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: ticket, model: bundles}
            exp_annotations:
              summary: The newest bundles release was refused; the one before is still live.
              runbook: docs/runbook.md#cobuyreleaserefused
      - {alertname: CobuyReleaseRefused, eval_time: 15m}

  - name: one job failing
    interval: 1m
    input_series:
      - {series: 'cobuy_job_failed{model="demand"}', values: '0 1x10'}
      - {series: 'cobuy_job_failed{model="trends"}', values: '0x10'}
    alert_rule_test:
      - alertname: CobuyJobFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: ticket, model: demand}
            exp_annotations:
              summary: The last run of the demand job failed.
              runbook: docs/runbook.md#cobuyjobfailed

  - name: a subscriber that keeps failing, until the outbox drains
    interval: 1m
    input_series:
      - {series: 'cobuy_alert_outbox_pending', values: '3x45 0x15'}
      - {series: 'cobuy_alert_deliveries_total{outcome="failed"}', values: '0+3x5 15x55'}
    alert_rule_test:
      - {alertname: CobuyWebhooksFailing, eval_time: 20m}
      - alertname: CobuyWebhooksFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: Alerts for merchants are waiting for a subscriber that keeps failing.
              runbook: docs/runbook.md#cobuywebhooksfailing
      - {alertname: CobuyWebhooksFailing, eval_time: 50m}

  - name: an abandoned delivery
    interval: 1m
    input_series:
      - {series: 'cobuy_alert_deliveries_total{outcome="abandoned"}', values: '0x10 1x80'}
    alert_rule_test:
      - {alertname: CobuyAlertsAbandoned, eval_time: 9m}
      - alertname: CobuyAlertsAbandoned
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: cobuy gave up delivering alerts to a subscriber.
              runbook: docs/runbook.md#cobuyalertsabandoned
      - {alertname: CobuyAlertsAbandoned, eval_time: 80m}

  - name: a health problem that lasts, but not one that clears
    interval: 1m
    input_series:
      - {series: 'cobuy_health_problems{instance="a", kind="disk_full"}', values: '0 1x10'}
      - {series: 'cobuy_health_problems{instance="a", kind="crash_loop"}', values: '0 0 0 0 1 1 0x5'}
    alert_rule_test:
      - alertname: CobuyUnhealthy
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: page, instance: a, kind: disk_full}
            exp_annotations:
              summary: a reports disk_full.
              runbook: docs/runbook.md#cobuyunhealthy

  - name: a damaged release
    interval: 1m
    input_series:
      - {series: 'cobuy_release_damaged{instance="a", model="bundles"}', values: '1x10'}
      - {series: 'cobuy_release_damaged{instance="a", model="trends"}', values: '0x10'}
    alert_rule_test:
      - alertname: CobuyReleaseDamaged
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: ticket, model: bundles}
            exp_annotations:
              summary: The live bundles release cannot be loaded.
              runbook: docs/runbook.md#cobuyreleasedamaged
