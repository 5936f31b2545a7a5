# The API, Redis, PostgreSQL and this machine's workers. docs/containers.md says how to start it.
name: hiptune

include: [workers.yaml]

services:
  api:
    image: hiptune:api
    build: {context: .., dockerfile: docker/Dockerfile}
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 20s
    environment:
      HIPTUNE_BROKER: redis://:${REDIS_PASSWORD:?see docs/containers.md}@${HEAD:-redis}:6379/0
      HIPTUNE_DB: postgresql://hiptune:${POSTGRES_PASSWORD:?see docs/containers.md}@postgres/hiptune
      HIPTUNE_READ_TOKEN: ${HIPTUNE_READ_TOKEN:?see docs/containers.md}
      HIPTUNE_TUNE_TOKEN: ${HIPTUNE_TUNE_TOKEN:?see docs/containers.md}
      HIPTUNE_WORKER_TOKEN: ${HIPTUNE_WORKER_TOKEN:?see docs/containers.md}
    ports: ["${BIND:-127.0.0.1}:8000:8000"]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}

  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: hiptune
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see docs/containers.md}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the server that initialises a new volume listens only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=hiptune]
      interval: 5s
      start_period: 60s

  redis:
    image: redis:7.2-bookworm
    restart: unless-stopped
    user: redis
    # Jobs live in PostgreSQL, so Redis keeps nothing. The password comes on its input, to stay out of `ps`.
    command:
      - bash
      - -c
      - exec redis-server --save '' - <<<"requirepass $$REDISCLI_AUTH"
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?see docs/containers.md}
    ports: ["${BIND:-127.0.0.1}:6379:6379"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

volumes:
  postgres:
