# The peer of eu, in a data centre: certificates from berth-certs, and an S3 server with keys in the Secret.
image: { repository: registry.example.com/berth }
region: us
peers:
  eu: https://berth.eu.example.com:7700
  us: https://berth.us.example.com:7700
objectStore: { url: s3://berth, endpoint: "https://s3.us.example.com" }
previewUrl: https://preview.us.example.com
tls: { publicSecret: berth-public, hostAuthoritySecret: berth-host-authority }
networkPolicy:
  hosts: [{ ipBlock: { cidr: 10.2.16.0/20 } }]
  stores: [{ ipBlock: { cidr: 10.2.32.0/24 } }]
  # The fixed addresses of the load balancer of eu.
  peers: [{ ipBlock: { cidr: 203.0.113.0/28 } }]
  # The pods of eu are among them.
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
