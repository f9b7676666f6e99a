# Symptoms that a shop would notice. Each has an entry in docs/runbook.md and cases in rules.test.yml.
groups:
  - name: cobuy
    rules:
      - alert: CobuyDown
        expr: up{job="cobuy"} == 0 or absent(up{job="cobuy"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: cobuy {{ or $labels.instance "(no target)" }} does not answer.
          runbook: docs/runbook.md#cobuydown

      - alert: CobuyUnhealthy
        expr: cobuy_health_problems > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: '{{ $labels.instance }} reports {{ $labels.kind }}.'
          runbook: docs/runbook.md#cobuyunhealthy

      - alert: CobuyLagGrowing
        expr: |
          sum by (topic) (cobuy_consumer_lag) > 1000
          and deriv(sum by (topic) (cobuy_consumer_lag)[5m:30s]) >= 0
        for: 10m
        labels: {severity: page}
        annotations:
          summary: Ingest is not catching up with {{ $labels.topic }}.
          runbook: docs/runbook.md#cobuylaggrowing

      - alert: CobuyShardsUnread
        # A worker that has lost the brokers has no partitions, and so shows no lag at all.
        expr: |
          (count(cobuy_consumer_lag{topic=~".+[.]shards"}) or vector(0)) < 12
          and on () count(last_over_time(cobuy_consumer_lag[6h])) > 0
        for: 10m
        labels: {severity: page}
        annotations:
          summary: Only {{ $value }} of the 12 shards have a worker that reads orders.
          runbook: docs/runbook.md#cobuyshardsunread

      - alert: CobuyNoOrders
        expr: |
          sum(increase(cobuy_orders_total[30m])) == 0
          and sum(increase(cobuy_orders_total[30m] offset 1d)) > 30
        labels: {severity: page}
        annotations:
          summary: No order has been counted for half an hour, at a time that was busy yesterday.
          runbook: docs/runbook.md#cobuynoorders

      - alert: CobuyRestoreStuck
        expr: cobuy_recovery_ratio < 1 and changes(cobuy_recovery_ratio[5m]) == 0
        for: 10m
        labels: {severity: page}
        annotations:
          summary: '{{ $labels.instance }} has stopped restoring its state.'
          runbook: docs/runbook.md#cobuyrestorestuck

      - alert: CobuyDeadLetters
        expr: |
          sum(rate(cobuy_orders_total{outcome="rejected"}[15m]))
          / sum(rate(cobuy_orders_total{outcome!="forwarded"}[15m])) > 0.01
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: '{{ $value | humanizePercentage }} of order events are being rejected.'
          runbook: docs/runbook.md#cobuydeadletters

      - alert: CobuySlowLookups
        expr: histogram_quantile(0.99, sum by (interface, le) (rate(cobuy_lookup_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels: {severity: page}
        annotations:
          summary: More than 1% of {{ $labels.interface }} lookups take over 50 ms.
          runbook: docs/runbook.md#cobuyslowlookups

      - alert: CobuyLookupsBehind
        expr: histogram_quantile(0.9, sum by (instance, le) (rate(cobuy_freshness_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Orders take over 5 s to reach the lookups of {{ $labels.instance }}.
          runbook: docs/runbook.md#cobuylookupsbehind

      - alert: CobuyManyFallbacks
        expr: |
          sum(rate(cobuy_lookups_total{method="best sellers"}[10m])) / sum(rate(cobuy_lookups_total[10m])) > 0.25
          and sum(increase(cobuy_lookups_total[10m])) > 100
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: '{{ $value | humanizePercentage }} of lookups get only best sellers.'
          runbook: docs/runbook.md#cobuymanyfallbacks

      - alert: CobuyReleaseStale
        expr: |
          time() - max by (model) (cobuy_job_last_success_timestamp_seconds{model="bundles"}) > 3 * 3600
          or time() - max by (model) (cobuy_job_last_success_timestamp_seconds{model!="bundles"}) > 50 * 3600
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: The {{ $labels.model }} job has missed two runs.
          runbook: docs/runbook.md#cobuyreleasestale

      - alert: CobuyNoRelease
        expr: max by (model) (cobuy_job_failed{model="bundles"}) unless on (model) cobuy_release_info
        for: 3h
        labels: {severity: ticket}
        annotations:
          summary: Bundles have never been trained, so lookups come from live counts alone.
          runbook: docs/runbook.md#cobuynorelease

      - alert: CobuyReleaseRefused
        expr: max by (model) (cobuy_release_refused) == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: The newest {{ $labels.model }} release was refused; the one before is still live.
          runbook: docs/runbook.md#cobuyreleaserefused

      - alert: CobuyReleaseDamaged
        expr: max by (model) (cobuy_release_damaged) == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: The live {{ $labels.model }} release cannot be loaded.
          runbook: docs/runbook.md#cobuyreleasedamaged

      - alert: CobuyJobFailed
        expr: max by (model) (cobuy_job_failed) == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: The last run of the {{ $labels.model }} job failed.
          runbook: docs/runbook.md#cobuyjobfailed

      - alert: CobuyWebhooksFailing
        expr: |
          max(cobuy_alert_outbox_pending) > 0
          and sum(increase(cobuy_alert_deliveries_total{outcome="failed"}[2h])) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Alerts for merchants are waiting for a subscriber that keeps failing.
          runbook: docs/runbook.md#cobuywebhooksfailing

      - alert: CobuyAlertsAbandoned
        expr: sum(increase(cobuy_alert_deliveries_total{outcome="abandoned"}[1h])) > 0
        labels: {severity: ticket}
        annotations:
          summary: cobuy gave up delivering alerts to a subscriber.
          runbook: docs/runbook.md#cobuyalertsabandoned
