# docs/monitoring.md has the objectives and the runbook.
# Every replica of a service reads the same gauges from Postgres, so those take max and never sum.
groups:
  - name: berth-objectives
    rules:
      # At the gateway, so that a call counts once. Health checks and other regions' calls do not count.
      - record: berth:results:rate5m
        expr: |
          sum by (result) (rate(berth_calls_total{job="berth-gateway", method=~"berth[.].*", method!~"berth[.]mesh[.].*"}[5m]))
      - record: berth:calls:rate5m
        expr: sum(berth:results:rate5m)
      - record: berth:faults:rate5m
        expr: |
          sum(berth:results:rate5m{result=~"UNAVAILABLE|INTERNAL|HOST_LOST|STORE_FAILED|FILES_MISSING|DATA_DAMAGED"})
          or 0 * berth:calls:rate5m

      # ListSnapshotDirectory waits for an upload, and the calls that go to a sandbox may wake it.
      - record: berth:timed:rate5m
        labels: { kind: read }
        expr: |
          sum by (le) (rate(berth_call_seconds_bucket{job="berth-gateway",
            method=~"berth[.](policy|scheduler|volume|snapshot|mount)[.].*/(Get|List).*", method!~".*/ListSnapshotDirectory"}[5m]))
      - record: berth:timed:rate5m
        labels: { kind: start }
        expr: |
          sum by (le) (rate(berth_call_seconds_bucket{job="berth-gateway", method=~".*/(Create|Start|Resume)Sandbox"}[5m]))
      - record: berth:slow:rate5m
        expr: |
          berth:timed:rate5m{le="+Inf"} - ignoring (le)
          (berth:timed:rate5m{kind="read", le="0.256"} or berth:timed:rate5m{kind="start", le="4.096"})

      # At 14.4 times the allowed share, an hour spends 2% of 30 days' budget.
      - alert: BerthFailingFast
        expr: |
          sum_over_time(berth:faults:rate5m[1h]) / sum_over_time(berth:calls:rate5m[1h]) > 0.0144
          and berth:faults:rate5m / berth:calls:rate5m > 0.0144
          and berth:faults:rate5m * 300 > 5
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the last hour's calls met a fault in Berth"
          runbook: docs/monitoring.md#berthfailingfast
      - alert: BerthFailingSlowly
        expr: |
          sum_over_time(berth:faults:rate5m[6h]) / sum_over_time(berth:calls:rate5m[6h]) > 0.002
          and sum_over_time(berth:faults:rate5m[30m]) / sum_over_time(berth:calls:rate5m[30m]) > 0.002
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the last six hours' calls met a fault in Berth"
          runbook: docs/monitoring.md#berthfailingslowly
      - alert: BerthSlow
        expr: berth:slow:rate5m / ignoring (le) berth:timed:rate5m{le="+Inf"} > 0.05
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.kind }}s are slower than their objective"
          runbook: docs/monitoring.md#berthslow

  - name: berth-fleet
    rules:
      # Looking back a day also finds a service whose targets have all left service discovery.
      - alert: BerthServiceDown
        expr: group by (job) (last_over_time(up{job=~"berth-.*"}[1d])) unless on (job) up == 1
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "No process of {{ $labels.job }} answers"
          runbook: docs/monitoring.md#berthservicedown
      - alert: BerthMetricsMissing
        expr: up{job=~"berth-.*"} == 0 or berth_unread_gauges > 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} is down, or cannot read its gauges"
          runbook: docs/monitoring.md#berthmetricsmissing
      - alert: BerthHostLost
        expr: max(berth_hosts{state="lost"}) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "Lost hosts: {{ $value }}"
          runbook: docs/monitoring.md#berthhostlost
      - alert: BerthNearCapacity
        expr: |
          sum(max by (state) (berth_sandboxes{state!~"stopped|paused"})) >= 0.85 * max(berth_capacity_sandboxes)
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $value }} sandboxes take 85% or more of the ready hosts' room"
          runbook: docs/monitoring.md#berthnearcapacity
      # A host begins to evict its cache at a tenth, so a healthy one may stay near that.
      - alert: BerthPoolFull
        expr: berth_pool_free_bytes / berth_pool_size_bytes < 0.05
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "The pool of {{ $labels.instance }} has {{ $value | humanizePercentage }} free"
          runbook: docs/monitoring.md#berthpoolfull

  - name: berth-data
    rules:
      - alert: BerthNotDurable
        expr: berth_durability_lag_seconds > 300 or max by (job) (berth_upload_lag_seconds) > 900
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "{{ or $labels.instance $labels.job }} has waited {{ $value | humanizeDuration }} to make data durable"
          runbook: docs/monitoring.md#berthnotdurable
      - alert: BerthDataDamaged
        expr: max(berth_damaged) > 0
        labels: { severity: page }
        annotations:
          summary: "Damaged images, snapshots and points in the object store: {{ $value }}"
          runbook: docs/monitoring.md#berthdatadamaged
      - alert: BerthRegionUnreachable
        expr: max by (peer) (berth_region_reachable) == 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "The region {{ $labels.peer }} does not answer"
          runbook: docs/monitoring.md#berthregionunreachable
      - alert: BerthReplicationLate
        expr: |
          max by (job, peer) (berth_replication_lag_seconds) > 300
          unless on (peer) max by (peer) (berth_region_reachable) == 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.job }} is {{ $value | humanizeDuration }} behind in sending to {{ $labels.peer }}"
          runbook: docs/monitoring.md#berthreplicationlate
