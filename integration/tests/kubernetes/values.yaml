image: { repository: localhost/berth-local, tag: latest, pullPolicy: Never }
objectStore: { url: s3://berth, endpoint: "http://s3:9000" }
previewUrl: http://localhost:7780
networkPolicy:
  hosts: [{ ipBlock: { cidr: 172.16.0.0/12 } }]
  stores: [{ ipBlock: { cidr: 172.16.0.0/12 } }]
defaults:
  resources:
    requests: { cpu: 10m, memory: 64Mi }
  settings: { AWS_EC2_METADATA_DISABLED: "true", AS_TYPED: "$(AWS_EC2_METADATA_DISABLED) $$ \"{{ . }}\"" }
  service: { type: NodePort }
services:
  gateway: { maxReplicas: 3, service: { nodePort: 30700 } }
  policy: { service: { nodePort: 30701 } }
  scheduler: { service: { nodePort: 30702 } }
  volume: { service: { nodePort: 30703 } }
  snapshot: { service: { nodePort: 30704 } }
  data-mount: { service: { nodePort: 30705 } }
