# docs/kubernetes.md is the manual.

image:
  # Required. Build it from deploy/Dockerfile.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The Secret with BERTH_DATABASE_URL, BERTH_REDIS_URL, BERTH_ADMIN_TOKEN and BERTH_MASTER_KEY, and if they
# are needed BERTH_REGION_TOKEN, BERTH_OLD_MASTER_KEYS, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
# Each service gets only its own.
secret: berth

# This region's name. Required with peers, and it must never change after that.
region: ""
# The regions' gateways by name, such as us: https://berth.us.example.com:7700. This one may be among them.
# With any other, the Secret needs BERTH_REGION_TOKEN.
peers: {}

objectStore:
  # Required: s3://BUCKET/PREFIX or gs://BUCKET/PREFIX.
  url: ""
  # For a server that stands in for Amazon's or Google's.
  endpoint: ""

tls:
  # The issuerRef by which cert-manager makes the Secrets RELEASE-SERVICE-tls. With none, you make them.
  issuer: {}
  # With an issuer: the mesh's name, such as spiffe://example.org/berth.
  mesh: ""
  # A kubernetes.io/tls Secret for the gateway's public ports. With none they are plain.
  publicSecret: ""
  # A Secret whose ca.crt has the authorities of the peers' gateways. With none, the image's are trusted.
  peersSecret: ""
  # A Secret with the ca.pem, ca-key.pem and mesh of berth-certs, by which the policy service signs the
  # certificates of hosts that join. With none, you issue those.
  hostAuthoritySecret: ""

# Such as https://preview.example.com. The gateway's Service has its port. With none there are no previews.
previewUrl: ""

# Each list has the peers of a NetworkPolicy: an ipBlock, or selectors. An empty one allows nobody.
networkPolicy:
  enabled: true
  # Required: they call the services, and the services call them.
  hosts: []
  # Required: Postgres, Redis, the bucket, and any collector of traces or issuer of credentials.
  stores: []
  # Required with other regions: their gateways, which the policy, volume and snapshot services call.
  peers: []
  # Who may call the gateway. Other regions must be among them.
  clients:
    - namespaceSelector: {}
  # Who may read /metrics.
  monitors: []

# What each service has, unless `services` says otherwise. Maps are merged, and lists are replaced.
defaults:
  replicas: 2
  # If this is above `replicas`, their number follows the use of CPU.
  maxReplicas: 0
  # As a percentage of the CPU that a replica requests.
  targetCpu: 70
  # How long a pod that is to stop still takes connections. A load balancer may need 30 to notice.
  drainSeconds: 5
  resources:
    requests: { cpu: 250m, memory: 256Mi }
  # Variables, such as BERTH_LOG: debug.
  settings: {}
  service:
    # Hosts outside the cluster need a LoadBalancer or a NodePort for every service but the gateway.
    type: ClusterIP
    annotations: {}
  accountAnnotations: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  # For files such as the authority of Postgres. The migration job has these, and the settings, too.
  volumes: []
  volumeMounts: []

# Each takes any of `defaults`, and `service.nodePort`.
services:
  gateway: {}
  policy: {}
  scheduler: {}
  volume: {}
  snapshot: {}
  data-mount: {}
