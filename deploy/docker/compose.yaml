# A router and two workers on one host:
#   export REPRISE_ADMIN_KEY=$(openssl rand -hex 32) REPRISE_CLUSTER_SECRET=$(openssl rand -hex 32)
#   docker compose -f deploy/docker/compose.yaml up --build
name: reprise

x-reprise: &reprise
  build: { context: ../.., dockerfile: deploy/docker/Dockerfile, target: cpu }
  depends_on: [etcd]
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  stop_grace_period: 65s

x-cluster: &cluster
  REPRISE_ETCD: http://etcd:2379
  REPRISE_CLUSTER_SECRET: ${REPRISE_CLUSTER_SECRET:?make one with openssl rand -hex 32}

x-worker: &worker
  <<: *reprise
  volumes: ["models:/models"]
  environment:
    <<: *cluster
    REPRISE_MODEL: ${REPRISE_MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
    REPRISE_LISTEN: 0.0.0.0:7000
    # Neither worker knows of the other, so each would take every core.
    REPRISE_THREADS: ${REPRISE_THREADS:-2}
    HF_TOKEN:

services:
  router:
    <<: *reprise
    command: [router, --host, 0.0.0.0]
    ports: ["127.0.0.1:8080:8080"]
    environment:
      <<: *cluster
      REPRISE_ADMIN_KEY: ${REPRISE_ADMIN_KEY:?make one with openssl rand -hex 32}
  worker-a:
    <<: *worker
    command: [worker, --name, a, --advertise, "worker-a:7000"]
  worker-b:
    <<: *worker
    command: [worker, --name, b, --advertise, "worker-b:7000"]
  # It has no password. Its port is not published, but on Linux the host's own users can reach it.
  etcd:
    image: registry.k8s.io/etcd:3.6.4-0
    command:
      - etcd
      - --data-dir=/data
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --auto-compaction-retention=10m
    volumes: ["etcd:/data"]
    restart: unless-stopped

volumes:
  models:
  etcd:
