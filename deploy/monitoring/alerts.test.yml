# For `promtool test rules`. Each check lists all that fires, so every other alert must be quiet.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: an outage pages, until it ends
    interval: 1m
    input_series:
      - { series: 'berth_calls_total{job="berth-gateway", method="berth.volume.v1.VolumeService/GetVolume", result="OK"}', values: 0+100x90 }
      - { series: 'berth_calls_total{job="berth-gateway", method="berth.volume.v1.VolumeService/GetVolume", result="UNAVAILABLE"}', values: 0x60 50+50x9 500x20 }
    promql_expr_test:
      - expr: &firing max without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples: []
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - { labels: '{alertname="BerthFailingFast", severity="page"}', value: 1 }
      - { expr: *firing, eval_time: 80m, exp_samples: [] }

  - name: a trickle of faults makes a ticket and no page
    interval: 1m
    input_series:
      - { series: 'berth_calls_total{job="berth-gateway", method="berth.volume.v1.VolumeService/GetVolume", result="OK"}', values: 0+1000x120 }
      - { series: 'berth_calls_total{job="berth-gateway", method="berth.volume.v1.VolumeService/GetVolume", result="INTERNAL"}', values: 0+5x70 355x50 }
    promql_expr_test:
      - { expr: *firing, eval_time: 55m, exp_samples: [] }
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - { labels: '{alertname="BerthFailingSlowly", severity="ticket"}', value: 1 }
      - { expr: *firing, eval_time: 115m, exp_samples: [] }

  - name: one fault on an idle mesh, and faults within the budget, are no alert
    interval: 1m
    input_series:
      - { series: 'berth_calls_total{job="berth-gateway", method="berth.volume.v1.VolumeService/GetVolume", result="OK"}', values: 0+1x60 60+2000x120 }
      - { series: 'berth_calls_total{job="berth-gateway", method="berth.volume.v1.VolumeService/GetVolume", result="INTERNAL"}', values: 0x10 1x49 1+1x120 }
    promql_expr_test:
      - { expr: *firing, eval_time: 14m, exp_samples: [] }
      - { expr: *firing, eval_time: 180m, exp_samples: [] }

  - name: callers' mistakes, their deadlines, inner calls and other regions' calls are no faults
    interval: 1m
    input_series:
      - { series: 'berth_calls_total{job="berth-gateway", method="berth.volume.v1.VolumeService/GetVolume", result="OK"}', values: 0+100x70 }
      - { series: 'berth_calls_total{job="berth-gateway", method="berth.volume.v1.VolumeService/GetVolume", result="NOT_FOUND"}', values: 0+100x70 }
      - { series: 'berth_calls_total{job="berth-gateway", method="berth.scheduler.v1.SandboxService/WaitSandbox", result="DEADLINE_EXCEEDED"}', values: 0+100x70 }
      - { series: 'berth_calls_total{job="berth-volume", method="berth.volume.v1.VolumeService/GetVolume", result="UNAVAILABLE"}', values: 0+100x70 }
      - { series: 'berth_calls_total{job="berth-gateway", method="berth.mesh.v1.AccountPeerService/Greet", result="UNAVAILABLE"}', values: 0+100x70 }
    promql_expr_test:
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: a second is slow for a read, and not for a start
    interval: 1m
    input_series:
      - { series: 'berth_call_seconds_bucket{job="berth-gateway", method="berth.volume.v1.VolumeService/GetVolume", le="0.256"}', values: 0+90x20 }
      - { series: 'berth_call_seconds_bucket{job="berth-gateway", method="berth.volume.v1.VolumeService/GetVolume", le="4.096"}', values: 0+100x20 }
      - { series: 'berth_call_seconds_bucket{job="berth-gateway", method="berth.volume.v1.VolumeService/GetVolume", le="+Inf"}', values: 0+100x20 }
      - { series: 'berth_call_seconds_bucket{job="berth-gateway", method="berth.scheduler.v1.SandboxService/CreateSandbox", le="0.256"}', values: 0x20 }
      - { series: 'berth_call_seconds_bucket{job="berth-gateway", method="berth.scheduler.v1.SandboxService/CreateSandbox", le="4.096"}', values: 0+96x20 }
      - { series: 'berth_call_seconds_bucket{job="berth-gateway", method="berth.scheduler.v1.SandboxService/CreateSandbox", le="+Inf"}', values: 0+100x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 10m, exp_samples: [] }
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="BerthSlow", severity="ticket", kind="read"}', value: 1 }

  - name: slow starts count, and waits and transfers do not
    interval: 1m
    input_series:
      - { series: 'berth_call_seconds_bucket{job="berth-gateway", method="berth.scheduler.v1.SandboxService/StartSandbox", le="0.256"}', values: 0x20 }
      - { series: 'berth_call_seconds_bucket{job="berth-gateway", method="berth.scheduler.v1.SandboxService/StartSandbox", le="4.096"}', values: 0+90x20 }
      - { series: 'berth_call_seconds_bucket{job="berth-gateway", method="berth.scheduler.v1.SandboxService/StartSandbox", le="+Inf"}', values: 0+100x20 }
      - { series: 'berth_call_seconds_bucket{job="berth-gateway", method="berth.volume.v1.VolumeService/GetVolume", le="0.256"}', values: 0+100x20 }
      - { series: 'berth_call_seconds_bucket{job="berth-gateway", method="berth.volume.v1.VolumeService/GetVolume", le="4.096"}', values: 0+100x20 }
      - { series: 'berth_call_seconds_bucket{job="berth-gateway", method="berth.volume.v1.VolumeService/GetVolume", le="+Inf"}', values: 0+100x20 }
      - { series: 'berth_call_seconds_bucket{job="berth-gateway", method="berth.scheduler.v1.SandboxService/WaitSandbox", le="+Inf"}', values: 0+100x20 }
      - { series: 'berth_call_seconds_bucket{job="berth-gateway", method="berth.snapshot.v1.SnapshotService/ListSnapshotDirectory", le="+Inf"}', values: 0+100x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="BerthSlow", severity="ticket", kind="start"}', value: 1 }

  - name: waits and transfers are no slow starts
    interval: 1m
    input_series:
      - { series: 'berth_call_seconds_bucket{job="berth-gateway", method="berth.scheduler.v1.SandboxService/ResumeSandbox", le="0.256"}', values: 0x20 }
      - { series: 'berth_call_seconds_bucket{job="berth-gateway", method="berth.scheduler.v1.SandboxService/ResumeSandbox", le="4.096"}', values: 0+100x20 }
      - { series: 'berth_call_seconds_bucket{job="berth-gateway", method="berth.scheduler.v1.SandboxService/ResumeSandbox", le="+Inf"}', values: 0+100x20 }
      - { series: 'berth_call_seconds_bucket{job="berth-gateway", method="berth.scheduler.v1.SandboxService/WaitSandbox", le="+Inf"}', values: 0+100x20 }
      - { series: 'berth_call_seconds_bucket{job="berth-gateway", method="berth.scheduler.v1.SandboxService/PauseSandbox", le="+Inf"}', values: 0+100x20 }
      - { series: 'berth_call_seconds_bucket{job="berth-gateway", method="berth.file.v1.FileService/WriteFile", le="+Inf"}', values: 0+100x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 20m, exp_samples: [] }

  - name: one replica down is a ticket, and all of them a page
    interval: 1m
    input_series:
      - { series: 'up{job="berth-volume", instance="a"}', values: 1 0x30 }
      - { series: 'up{job="berth-volume", instance="b"}', values: 1x20 0x10 }
      - { series: 'up{job="other", instance="c"}', values: 0x30 }
    promql_expr_test:
      - { expr: *firing, eval_time: 5m, exp_samples: [] }
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="BerthMetricsMissing", severity="ticket", job="berth-volume", instance="a"}', value: 1 }
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="BerthMetricsMissing", severity="ticket", job="berth-volume", instance="a"}', value: 1 }
          - { labels: '{alertname="BerthServiceDown", severity="page", job="berth-volume"}', value: 1 }

  - name: a service whose targets have gone is down
    interval: 1m
    input_series:
      - { series: 'up{job="berth-policy", instance="a"}', values: 1x5 stale }
    promql_expr_test:
      - { expr: *firing, eval_time: 5m, exp_samples: [] }
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="BerthServiceDown", severity="page", job="berth-policy"}', value: 1 }

  - name: gauges that stay unread
    interval: 1m
    input_series:
      - { series: 'berth_unread_gauges{job="berth-scheduler", instance="a"}', values: 0x10 1x15 }
    promql_expr_test:
      - { expr: *firing, eval_time: 15m, exp_samples: [] }
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="BerthMetricsMissing", severity="ticket", job="berth-scheduler", instance="a"}', value: 1 }

  - name: a host that stays lost, and not one that restarts
    interval: 1m
    input_series:
      - { series: 'berth_hosts{job="berth-scheduler", instance="a", state="lost"}', values: 0 1 1 0x6 1x10 }
      - { series: 'berth_hosts{job="berth-scheduler", instance="a", state="ready"}', values: 3x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 2m, exp_samples: [] }
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="BerthHostLost", severity="ticket"}', value: 1 }

  - name: capacity counts no replica twice, and nothing paused
    interval: 1m
    input_series:
      - { series: 'berth_sandboxes{job="berth-scheduler", instance="a", state="running"}', values: 50x20 90x20 }
      - { series: 'berth_sandboxes{job="berth-scheduler", instance="b", state="running"}', values: 50x20 90x20 }
      - { series: 'berth_sandboxes{job="berth-scheduler", instance="a", state="paused"}', values: 500x41 }
      - { series: 'berth_capacity_sandboxes{job="berth-scheduler", instance="a"}', values: 100x41 }
      - { series: 'berth_capacity_sandboxes{job="berth-scheduler", instance="b"}', values: 100x41 }
    promql_expr_test:
      - { expr: *firing, eval_time: 20m, exp_samples: [] }
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="BerthNearCapacity", severity="ticket"}', value: 1 }

  - name: a pool that eviction cannot keep free
    interval: 1m
    input_series:
      - { series: 'berth_pool_size_bytes{job="berth-host-agent", instance="a"}', values: 100x20 }
      - { series: 'berth_pool_free_bytes{job="berth-host-agent", instance="a"}', values: 9x10 4x10 }
    promql_expr_test:
      - { expr: *firing, eval_time: 10m, exp_samples: [] }
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="BerthPoolFull", severity="page", job="berth-host-agent", instance="a"}', value: 1 }

  - name: late points, and then late uploads
    interval: 1m
    input_series:
      - { series: 'berth_durability_lag_seconds{job="berth-host-agent", instance="a"}', values: 0+60x15 0x15 }
      - { series: 'berth_upload_lag_seconds{job="berth-snapshot", instance="a"}', values: 0+60x30 }
      - { series: 'berth_upload_lag_seconds{job="berth-snapshot", instance="b"}', values: 0+60x30 }
    promql_expr_test:
      - { expr: *firing, eval_time: 10m, exp_samples: [] }
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="BerthNotDurable", severity="page", job="berth-host-agent", instance="a"}', value: 1 }
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="BerthNotDurable", severity="page", job="berth-snapshot"}', value: 1 }

  - name: damage pages at once
    interval: 1m
    input_series:
      - { series: 'berth_damaged{job="berth-snapshot", instance="a"}', values: 0x5 2 }
      - { series: 'berth_damaged{job="berth-snapshot", instance="b"}', values: 0x5 2 }
    promql_expr_test:
      - { expr: *firing, eval_time: 5m, exp_samples: [] }
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="BerthDataDamaged", severity="page"}', value: 1 }

  - name: a region that is away is one alert, and one that is behind another
    interval: 1m
    input_series:
      - { series: 'berth_region_reachable{job="berth-policy", instance="a", peer="east"}', values: 1x20 0x20 }
      - { series: 'berth_region_reachable{job="berth-policy", instance="b", peer="east"}', values: 0x41 }
      - { series: 'berth_replication_lag_seconds{job="berth-volume", instance="a", peer="east"}', values: 0+60x41 }
      - { series: 'berth_replication_lag_seconds{job="berth-policy", instance="a", peer="east"}', values: 200x41 }
    promql_expr_test:
      - { expr: *firing, eval_time: 15m, exp_samples: [] }
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="BerthReplicationLate", severity="ticket", job="berth-volume", peer="east"}', value: 1 }
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="BerthRegionUnreachable", severity="page", peer="east"}', value: 1 }
