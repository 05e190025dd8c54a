# Another region, in a data centre: certificates from berth-certs, and an S3 server with keys in the Secret.
image: { repository: registry.example.com/berth }
objectStore: { url: s3://berth, endpoint: "https://s3.us.example.com" }
previewUrl: https://preview.us.example.com
tls: { publicSecret: berth-public }
networkPolicy:
  hosts: [{ ipBlock: { cidr: 10.2.16.0/20 } }]
  stores: [{ ipBlock: { cidr: 10.2.32.0/24 } }]
  clients: [{ ipBlock: { cidr: 10.0.0.0/8 } }]
defaults:
  replicas: 3
  drainSeconds: 30
  service: { type: LoadBalancer }
  # For ?sslmode=verify-full&sslrootcert=/etc/berth/postgres/ca.crt
  volumes: [{ name: postgres, configMap: { name: postgres-authority } }]
  volumeMounts: [{ name: postgres, mountPath: /etc/berth/postgres }]
services:
  scheduler:
    settings: { BERTH_DEFAULT_RUNTIME: firecracker }
