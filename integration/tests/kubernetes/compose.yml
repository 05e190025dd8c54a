# Goes after docker-compose.yml. A Kubernetes node takes the services' place, and the host stays outside it.
services:
  node:
    image: ${BERTH_IMAGE}
    # Its /usr would hide the init that Docker adds.
    command: [docker-init, --, unshare, --cgroup, /berth/integration/tests/kubernetes/node]
    hostname: node
    dns: 127.0.0.1
    cap_add: [NET_ADMIN, SYS_ADMIN, SYS_PTRACE]
    security_opt: ["apparmor:unconfined", "seccomp:unconfined"]
    sysctls: { net.ipv4.ip_forward: 1 }
    working_dir: /berth
    environment:
      PATH: /opt/tools/bin:/usr/sbin:/usr/bin
      KUBECONFIG: /run/node/kubeconfig
      BERTH_DATABASE_URL: postgres://berth:${BERTH_POSTGRES_PASSWORD}@postgres/berth?sslmode=disable
      BERTH_REDIS_URL: redis://:${BERTH_REDIS_PASSWORD}@redis
      BERTH_ADMIN_TOKEN: ${BERTH_ADMIN_TOKEN}
      BERTH_MASTER_KEY: ${BERTH_MASTER_KEY}
      AWS_ACCESS_KEY_ID: berth
      AWS_SECRET_ACCESS_KEY: ${BERTH_S3_SECRET}
    tmpfs: [/run]
    volumes:
      # For containerd, runc, the network's plugins and dnsmasq. The image is of this machine's release.
      - /usr:/usr:ro
      - ${BERTH_TEST_TOOLS}:/opt/tools:ro
      - .:/berth:ro
      - /var/lib/containerd
      - /var/lib/kubelet
      - tls-gateway:/tls/gateway:ro
      - tls-policy:/tls/policy:ro
      - tls-scheduler:/tls/scheduler:ro
      - tls-volume:/tls/volume:ro
      - tls-snapshot:/tls/snapshot:ro
      - tls-data-mount:/tls/data-mount:ro
    networks:
      mesh: { aliases: [node.mesh] }
      data:
      store:

  host-1:
    environment:
      BERTH_POLICY_URL: http://node.mesh:30701
      BERTH_SCHEDULER_URL: http://node.mesh:30702
      BERTH_VOLUME_URL: http://node.mesh:30703
      BERTH_SNAPSHOT_URL: http://node.mesh:30704
      BERTH_DATA_MOUNT_URL: http://node.mesh:30705
      BERTH_MESH_LISTENERS: node.mesh:0,s3:0
