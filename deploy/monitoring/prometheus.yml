# One Prometheus for each region. The rules and dashboards rely on these job names.
# List every replica and host by itself, at its BERTH_METRICS_LISTEN, and never a load balancer.
global:
  scrape_interval: 15s
  evaluation_interval: 30s
  external_labels: { region: region-1 }

rule_files: [alerts.yml]

scrape_configs:
  - { job_name: berth-gateway, static_configs: [{ targets: ["gateway:7790"] }] }
  - { job_name: berth-policy, static_configs: [{ targets: ["policy:7790"] }] }
  - { job_name: berth-scheduler, static_configs: [{ targets: ["scheduler:7790"] }] }
  - { job_name: berth-volume, static_configs: [{ targets: ["volume:7790"] }] }
  - { job_name: berth-snapshot, static_configs: [{ targets: ["snapshot:7790"] }] }
  - { job_name: berth-data-mount, static_configs: [{ targets: ["data-mount:7790"] }] }
  - { job_name: berth-host-agent, static_configs: [{ targets: ["host-1:7790", "host-2:7790"] }] }
