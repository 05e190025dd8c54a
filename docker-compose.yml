# The whole mesh on one Docker engine: Postgres, Redis, an S3 server, the services and two hosts.
# That is the region eu, and the profile `regions` adds a second, us.
# docs/compose.md is its manual. A variable with no value is passed on only if it is set.

x-mesh: &mesh
  BERTH_TLS_DIR: /etc/berth/tls
  BERTH_LISTEN: 0.0.0.0:7700
  BERTH_METRICS_LISTEN: 0.0.0.0:7790
  BERTH_POLICY_URL: http://policy:7700
  BERTH_SCHEDULER_URL: http://scheduler:7700
  BERTH_VOLUME_URL: http://volume:7700
  BERTH_SNAPSHOT_URL: http://snapshot:7700
  BERTH_DATA_MOUNT_URL: http://data-mount:7700
  BERTH_LOG:

x-database: &database
  BERTH_DATABASE_URL: postgres://berth:${BERTH_POSTGRES_PASSWORD:?run scripts/compose-secrets}@postgres/berth?sslmode=disable

x-cache: &cache
  BERTH_REDIS_URL: redis://:${BERTH_REDIS_PASSWORD:?is not set}@redis

x-store: &store
  BERTH_OBJECT_STORE: s3://berth
  BERTH_OBJECT_STORE_ENDPOINT: http://s3:9000
  AWS_ACCESS_KEY_ID: berth
  AWS_SECRET_ACCESS_KEY: ${BERTH_S3_SECRET:?is not set}
  AWS_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-reach: &reach
  BERTH_EGRESS_ALLOW_PRIVATE:
  BERTH_EGRESS_BLOCK:
  # Port 0 is every port.
  BERTH_MESH_LISTENERS: gateway:0,policy:0,scheduler:0,volume:0,snapshot:0,data-mount:0,host-1:0,host-2:0,s3:0

x-keys: &keys
  BERTH_MASTER_KEY: ${BERTH_MASTER_KEY:?is not set}
  BERTH_OLD_MASTER_KEYS:

x-region: &region
  BERTH_REGION: eu
  BERTH_PEERS:
  BERTH_REGION_TOKEN:

x-healthy: &healthy
  condition: service_healthy

x-often: &often
  interval: 3s
  timeout: 5s
  retries: 5
  start_period: 2m

x-container: &container
  restart: unless-stopped
  # Nothing listens there, so the name of a peer that is down is never asked of a resolver outside.
  dns: 127.0.0.1

x-berth: &berth
  image: ${BERTH_IMAGE:-localhost/berth}
  healthcheck:
    <<: *often
    test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/7700"]

x-service: &service
  <<: [*container, *berth]
  user: "65534:65534"
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [mesh, data]

x-authority: &authority
  <<: *berth
  restart: unless-stopped
  init: true
  read_only: true
  cap_drop: [ALL]
  cap_add: [CHOWN]
  security_opt: ["no-new-privileges:true"]
  network_mode: none

x-host: &host
  <<: *berth
  command: [berth-run-host]
  restart: unless-stopped
  # What a host needs of `privileged`, which fails on an engine that lacks any one capability.
  cap_add: [DAC_READ_SEARCH, NET_ADMIN, SYS_ADMIN, SYS_PTRACE]
  security_opt: ["apparmor:unconfined", "seccomp:unconfined"]
  devices: [/dev/loop-control]
  # Loop devices, and FUSE.
  device_cgroup_rules: ["b 7:* rmw", "c 10:229 rmw"]
  # Reaps the runtimes, which outlive the agent that started them.
  init: true
  stop_grace_period: 1m
  networks: [mesh, store, outside]
  depends_on: { scheduler: *healthy, s3: *healthy }

x-host-settings: &host-settings
  <<: [*mesh, *store, *reach]
  BERTH_POOL_SIZE: ${BERTH_POOL_SIZE:-32GiB}
  BERTH_CACHE_SIZE:
  BERTH_DURABLE_INTERVAL:
  BERTH_WARM_SANDBOXES:
  BERTH_NETWORK:
  BERTH_MOUNT_CACHE_SIZE:

# What differs in us. Of the maps that are merged, the first to have a key wins.
x-us: &us
  profiles: [regions]

x-us-mesh: &us-mesh
  <<: *mesh
  BERTH_POLICY_URL: http://us-policy:7700
  BERTH_SCHEDULER_URL: http://us-scheduler:7700
  BERTH_VOLUME_URL: http://us-volume:7700
  BERTH_SNAPSHOT_URL: http://us-snapshot:7700
  BERTH_DATA_MOUNT_URL: http://us-data-mount:7700

x-us-database: &us-database
  BERTH_DATABASE_URL: postgres://berth:${BERTH_POSTGRES_PASSWORD}@us-postgres/berth?sslmode=disable

x-us-cache: &us-cache
  BERTH_REDIS_URL: redis://:${BERTH_REDIS_PASSWORD}@us-redis

x-us-store: &us-store
  <<: *store
  BERTH_OBJECT_STORE_ENDPOINT: http://us-s3:9000

# Not required here, since Compose would ask for it without the profile too.
x-us-keys: &us-keys
  BERTH_MASTER_KEY: ${BERTH_US_MASTER_KEY:-}
  BERTH_OLD_MASTER_KEYS: ${BERTH_US_OLD_MASTER_KEYS:-}

x-us-region: &us-region
  <<: *region
  BERTH_REGION: us

services:
  postgres: &postgres
    <<: *container
    image: ${BERTH_POSTGRES_IMAGE:-postgres:15-bookworm}
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: berth
      POSTGRES_PASSWORD: ${BERTH_POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [data]
    healthcheck:
      <<: *often
      # By TCP, since the server that only makes the database listens on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=berth]

  redis: &redis
    <<: *container
    image: ${BERTH_REDIS_IMAGE:-redis:7-bookworm}
    user: redis
    # On standard input, since any user of a machine can read a command line.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        requirepass $$REDISCLI_AUTH
        save ""
        END
    environment:
      REDISCLI_AUTH: ${BERTH_REDIS_PASSWORD}
    networks: [data]
    healthcheck:
      <<: *often
      test: [CMD, sh, -c, "redis-cli ping | grep -q PONG"]

  s3: &s3
    <<: *container
    image: ${BERTH_S3_IMAGE:-quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z}
    # A directory on MinIO's drive is a bucket.
    entrypoint: [sh, -c, "mkdir -p /data/berth && exec minio server --quiet /data"]
    environment:
      MINIO_ROOT_USER: berth
      MINIO_ROOT_PASSWORD: ${BERTH_S3_SECRET}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: ["s3:/data"]
    networks: [store]
    healthcheck:
      <<: *often
      test:
        - CMD
        - bash
        - -c
        - |
          exec 3<>/dev/tcp/127.0.0.1/9000
          printf 'GET /minio/health/cluster HTTP/1.0\r\nHost: s3\r\n\r\n' >&3
          read -r _ status _ <&3 && test "$$status" = 200

  # The mesh's authority. Each process mounts its own certificate, and no other.
  certificates:
    <<: *authority
    # The other services start after this one, and use the image that it builds.
    build:
      context: .
      dockerfile: deploy/Dockerfile
      target: ${BERTH_BUILD_TARGET:-source}
      args:
        BASE_IMAGE: ${BERTH_BASE_IMAGE:-debian:bookworm-slim}
        RUST_IMAGE: ${BERTH_RUST_IMAGE:-rust:1.95-bookworm}
    command:
      - berth-certs
      - --authority=/tls/authority
      - --mesh=spiffe://berth.localhost
      - --service-user=65534
      - --renew
      - policy=/tls/policy
      - scheduler=/tls/scheduler
      - volume=/tls/volume
      - snapshot=/tls/snapshot
      - data-mount=/tls/data-mount
      - gateway=/tls/gateway
      - host/host-1=/tls/host-1
      - host/host-2=/tls/host-2
    volumes:
      - tls-authority:/tls/authority
      - tls-policy:/tls/policy
      - tls-scheduler:/tls/scheduler
      - tls-volume:/tls/volume
      - tls-snapshot:/tls/snapshot
      - tls-data-mount:/tls/data-mount
      - tls-gateway:/tls/gateway
      - tls-host-1:/tls/host-1
      - tls-host-2:/tls/host-2
    healthcheck:
      <<: *often
      # The last that it writes.
      test: [CMD, test, -s, /tls/host-2/cert.pem]

  policy: &policy
    <<: *service
    command: [berth-policy]
    volumes: ["tls-policy:/etc/berth/tls:ro"]
    environment:
      <<: [*mesh, *database, *cache, *keys, *region]
      BERTH_PREVIEW_URL: http://localhost:${BERTH_PREVIEW_PORT:-7780}
      BERTH_ADMIN_TOKEN: ${BERTH_ADMIN_TOKEN:?is not set}
    networks: [mesh, data, to-us]
    depends_on: { certificates: *healthy, postgres: *healthy, redis: *healthy }

  scheduler: &scheduler
    <<: *service
    command: [berth-scheduler]
    volumes: ["tls-scheduler:/etc/berth/tls:ro"]
    environment:
      <<: [*mesh, *database, *cache]
      BERTH_HOST_LEASE:
    depends_on: { policy: *healthy }

  volume: &volume
    <<: *service
    command: [berth-volume]
    volumes: ["tls-volume:/etc/berth/tls:ro"]
    environment:
      <<: [*mesh, *database, *region]
    networks: [mesh, data, to-us]
    depends_on: { policy: *healthy }

  snapshot: &snapshot
    <<: *service
    command: [berth-snapshot]
    volumes: ["tls-snapshot:/etc/berth/tls:ro"]
    environment:
      <<: [*mesh, *database, *store, *keys, *region]
    networks: [mesh, data, store, to-us]
    depends_on: { policy: *healthy, s3: *healthy }

  data-mount: &data-mount
    <<: *service
    command: [berth-data-mount]
    volumes: ["tls-data-mount:/etc/berth/tls:ro"]
    # It must find tenants' stores by name.
    dns: []
    # For manifests, while they are written or read.
    tmpfs: [/tmp]
    environment:
      <<: [*mesh, *database, *store, *reach]
      BERTH_MESH_LISTENERS: gateway:0,policy:0,scheduler:0,volume:0,snapshot:0,host-1:0,host-2:0,s3:0,postgres:0,redis:0
    networks: [mesh, data, store, outside]
    depends_on: { policy: *healthy, s3: *healthy }

  gateway: &gateway
    <<: *service
    command: [berth-gateway]
    volumes: ["tls-gateway:/etc/berth/tls:ro"]
    environment:
      <<: [*mesh, *cache]
      BERTH_PREVIEW_LISTEN: 0.0.0.0:7780
    # These speak no TLS, so only this machine may reach them.
    ports: ["127.0.0.1:${BERTH_PORT:-7700}:7700", "127.0.0.1:${BERTH_PREVIEW_PORT:-7780}:7780"]
    networks: [mesh, data, edge, to-eu]
    depends_on: { scheduler: *healthy, volume: *healthy, snapshot: *healthy, data-mount: *healthy }

  host-1:
    <<: *host
    environment:
      <<: *host-settings
      BERTH_HOST_NAME: host-1
      BERTH_HOST_LABELS: name=host-1
      BERTH_ADVERTISE_URL: http://host-1:7700
    volumes: ["host-1:/var/lib/berth", "tls-host-1:/etc/berth/tls:ro"]

  host-2:
    <<: *host
    environment:
      <<: *host-settings
      BERTH_HOST_NAME: host-2
      BERTH_HOST_LABELS: name=host-2
      BERTH_ADVERTISE_URL: http://host-2:7700
    volumes: ["host-2:/var/lib/berth", "tls-host-2:/etc/berth/tls:ro"]

  us-postgres:
    <<: [*us, *postgres]
    volumes: ["us-postgres:/var/lib/postgresql/data"]
    networks: [us-data]

  us-redis:
    <<: [*us, *redis]
    networks: [us-data]

  us-s3:
    <<: [*us, *s3]
    volumes: ["us-s3:/data"]
    networks: [us-store]

  us-certificates:
    <<: [*us, *authority]
    command:
      - berth-certs
      - --authority=/tls/authority
      - --mesh=spiffe://us.berth.localhost
      - --service-user=65534
      - --renew
      - policy=/tls/policy
      - scheduler=/tls/scheduler
      - volume=/tls/volume
      - snapshot=/tls/snapshot
      - data-mount=/tls/data-mount
      - gateway=/tls/gateway
      - host/us-host=/tls/host
    volumes:
      - us-tls-authority:/tls/authority
      - us-tls-policy:/tls/policy
      - us-tls-scheduler:/tls/scheduler
      - us-tls-volume:/tls/volume
      - us-tls-snapshot:/tls/snapshot
      - us-tls-data-mount:/tls/data-mount
      - us-tls-gateway:/tls/gateway
      - us-tls-host:/tls/host
    healthcheck:
      <<: *often
      test: [CMD, test, -s, /tls/host/cert.pem]
    # Only for the image.
    depends_on: [certificates]

  us-policy:
    <<: [*us, *policy]
    volumes: ["us-tls-policy:/etc/berth/tls:ro"]
    environment:
      <<: [*us-mesh, *us-database, *us-cache, *us-keys, *us-region]
      BERTH_PREVIEW_URL: http://localhost:${BERTH_US_PREVIEW_PORT:-7781}
      BERTH_ADMIN_TOKEN: ${BERTH_ADMIN_TOKEN}
    networks: [us-mesh, us-data, to-eu]
    depends_on: { us-certificates: *healthy, us-postgres: *healthy, us-redis: *healthy }

  us-scheduler:
    <<: [*us, *scheduler]
    volumes: ["us-tls-scheduler:/etc/berth/tls:ro"]
    environment:
      <<: [*us-mesh, *us-database, *us-cache]
      BERTH_HOST_LEASE:
    networks: [us-mesh, us-data]
    depends_on: { us-policy: *healthy }

  us-volume:
    <<: [*us, *volume]
    volumes: ["us-tls-volume:/etc/berth/tls:ro"]
    environment:
      <<: [*us-mesh, *us-database, *us-region]
    networks: [us-mesh, us-data, to-eu]
    depends_on: { us-policy: *healthy }

  us-snapshot:
    <<: [*us, *snapshot]
    volumes: ["us-tls-snapshot:/etc/berth/tls:ro"]
    environment:
      <<: [*us-mesh, *us-database, *us-store, *us-keys, *us-region]
    networks: [us-mesh, us-data, us-store, to-eu]
    depends_on: { us-policy: *healthy, us-s3: *healthy }

  us-data-mount:
    <<: [*us, *data-mount]
    volumes: ["us-tls-data-mount:/etc/berth/tls:ro"]
    environment:
      <<: [*us-mesh, *us-database, *us-store, *reach]
      BERTH_MESH_LISTENERS: us-gateway:0,us-policy:0,us-scheduler:0,us-volume:0,us-snapshot:0,us-host:0,us-s3:0,us-postgres:0,us-redis:0
    networks: [us-mesh, us-data, us-store, us-outside]
    depends_on: { us-policy: *healthy, us-s3: *healthy }

  us-gateway:
    <<: [*us, *gateway]
    volumes: ["us-tls-gateway:/etc/berth/tls:ro"]
    environment:
      <<: [*us-mesh, *us-cache]
      BERTH_PREVIEW_LISTEN: 0.0.0.0:7780
    ports: ["127.0.0.1:${BERTH_US_PORT:-7701}:7700", "127.0.0.1:${BERTH_US_PREVIEW_PORT:-7781}:7780"]
    networks: [us-mesh, us-data, edge, to-us]
    depends_on: { us-scheduler: *healthy, us-volume: *healthy, us-snapshot: *healthy, us-data-mount: *healthy }

  us-host:
    <<: [*us, *host]
    environment:
      <<: [*us-mesh, *us-store, *host-settings]
      BERTH_HOST_NAME: us-host
      BERTH_HOST_LABELS: name=us-host
      BERTH_ADVERTISE_URL: http://us-host:7700
      BERTH_MESH_LISTENERS: us-gateway:0,us-policy:0,us-scheduler:0,us-volume:0,us-snapshot:0,us-data-mount:0,us-host:0,us-s3:0
    volumes: ["us-host:/var/lib/berth", "us-tls-host:/etc/berth/tls:ro"]
    networks: [us-mesh, us-store, us-outside]
    depends_on: { us-scheduler: *healthy, us-s3: *healthy }

networks:
  # The services and the hosts. This is a host's only way to the services.
  mesh: { internal: true }
  # The services, Postgres and Redis.
  data: { internal: true }
  # The snapshot and data-mount services, the hosts and the S3 server.
  store: { internal: true }
  # The gateways' published ports.
  edge:
  # The way to image registries, to tenants' buckets, and to what policies allow.
  outside:
  us-mesh: { internal: true }
  us-data: { internal: true }
  us-store: { internal: true }
  us-outside:
  # That region's gateway, and the other's policy, volume and snapshot services.
  to-eu: { internal: true }
  to-us: { internal: true }

volumes:
  postgres:
  s3:
  host-1:
  host-2:
  tls-authority:
  tls-policy:
  tls-scheduler:
  tls-volume:
  tls-snapshot:
  tls-data-mount:
  tls-gateway:
  tls-host-1:
  tls-host-2:
  us-postgres:
  us-s3:
  us-host:
  us-tls-authority:
  us-tls-policy:
  us-tls-scheduler:
  us-tls-volume:
  us-tls-snapshot:
  us-tls-data-mount:
  us-tls-gateway:
  us-tls-host:
