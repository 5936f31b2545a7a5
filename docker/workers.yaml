# This machine's workers. compose.yaml includes them; a machine with nothing else starts this file alone.
name: hiptune

x-build: &build
  context: ..
  dockerfile: docker/Dockerfile

x-worker: &worker
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 20s
  command: [worker]
  environment:
    HIPTUNE_BROKER: redis://:${REDIS_PASSWORD:?see docs/containers.md}@${HEAD:-redis}:6379/0
    HIPTUNE_URL: http://${HEAD:-api}:8000
    HIPTUNE_TOKEN: ${HIPTUNE_WORKER_TOKEN:?see docs/containers.md}
  volumes: ["cache:/data"]

services:
  worker-rocm:
    <<: *worker
    profiles: [rocm]
    image: hiptune:rocm
    build:
      <<: *build
      args:
        BASE: rocm/dev-ubuntu-24.04:${ROCM_VERSION:-6.3.3}
        BACKEND: hip
        EXTRAS: ""
    devices: [/dev/kfd, /dev/dri]
    # The host's group that owns /dev/kfd. Its number differs between machines, and a name is looked up in the image.
    group_add: ["${RENDER_GID:-render}", video]

  worker-cuda:
    <<: *worker
    profiles: [cuda]
    image: hiptune:cuda
    build:
      <<: *build
      args: {BACKEND: cuda, EXTRAS: cuda}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

  worker-cpu:
    <<: *worker
    profiles: [cpu]
    image: hiptune:cpu
    build: *build

volumes:
  cache:
