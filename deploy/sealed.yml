# Goes after docker-compose.yml, and leaves no route or resolver outside the mesh.
services:
  data-mount: { dns: 127.0.0.1 }
  host-1: { dns: 127.0.0.1 }
  host-2: { dns: 127.0.0.1 }
  us-data-mount: { dns: 127.0.0.1 }
  us-host: { dns: 127.0.0.1 }

networks:
  outside: { internal: true }
  us-outside: { internal: true }
