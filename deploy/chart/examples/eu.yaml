# One region, on AWS: certificates from cert-manager, and the bucket by the services' own roles.
image: { repository: registry.example.com/berth }
region: eu
peers:
  eu: https://berth.eu.example.com:7700
  us: https://berth.us.example.com:7700
objectStore: { url: s3://example-berth-eu }
previewUrl: https://preview.eu.example.com
tls:
  issuer: { kind: Issuer, name: berth }
  mesh: spiffe://example.com/berth/eu
  publicSecret: berth-public
  # The gateway of us has its certificate from a private authority.
  peersSecret: berth-peers
networkPolicy:
  hosts: [{ ipBlock: { cidr: 10.1.16.0/20 } }]
  # The subnet of Postgres, Redis, and the private endpoints of S3 and STS.
  stores: [{ ipBlock: { cidr: 10.1.32.0/24 } }]
  # The load balancer of us, over a private link.
  peers: [{ ipBlock: { cidr: 10.2.48.0/24 } }]
  clients: [{ ipBlock: { cidr: 0.0.0.0/0 } }]
  monitors: [{ namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: monitoring } } }]
defaults:
  settings: { AWS_REGION: eu-west-1 }
  drainSeconds: 30
  service:
    type: LoadBalancer
    annotations:
      service.beta.kubernetes.io/aws-load-balancer-type: external
      service.beta.kubernetes.io/aws-load-balancer-scheme: internal
services:
  gateway:
    maxReplicas: 10
    service:
      annotations: { service.beta.kubernetes.io/aws-load-balancer-scheme: internet-facing }
  snapshot:
    accountAnnotations: { eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/berth-eu" }
  data-mount:
    accountAnnotations: { eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/berth-eu" }
