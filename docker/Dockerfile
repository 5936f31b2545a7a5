# The images differ only in their base and their compiler. workers.yaml has the arguments of each.
ARG BASE=debian:bookworm-slim
# hadolint ignore=DL3006
FROM ${BASE}

ARG EXTRAS=cpu
RUN --mount=type=bind,target=/source sh /source/docker/install.sh "${EXTRAS}"

ARG BACKEND=cpu
ENV PATH=/opt/hiptune/bin:${PATH} \
    PYTHONUNBUFFERED=1 \
    HIPTUNE_BACKEND=${BACKEND} \
    HIPTUNE_HOST=0.0.0.0 \
    HIPTUNE_DB=/data/hiptune.db \
    HIPTUNE_CACHE_DIR=/data/cache \
    HIPTUNE_LOG_FORMAT=json \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s CMD ["python", "/opt/hiptune/healthcheck.py"]
# tini reaps the processes that outlive a killed compiler or trial.
ENTRYPOINT ["tini", "--", "hiptune"]
CMD ["serve"]
