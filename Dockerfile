# Any Debian-like image will do whose `python3` is 3.11 or newer and has the venv module.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS dependencies
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY requirements.txt ./
RUN python3 -m venv /opt/gateway \
    && /opt/gateway/bin/pip install --quiet --no-deps --require-hashes -r requirements.txt

FROM dependencies AS build
COPY . .
RUN /opt/gateway/bin/pip install --quiet --no-deps . && /opt/gateway/bin/pip uninstall --quiet --yes pip setuptools

# The example agents, for docker-compose.yml. They need the official SDK, which the gateway does not.
FROM ${BASE_IMAGE} AS examples
RUN python3 -m venv /opt/agents \
    && /opt/agents/bin/pip install --quiet --no-cache-dir "a2a-sdk[http-server]==1.4.1" uvicorn
WORKDIR /opt/agents
COPY examples examples
ENV EXAMPLE_HOST=0.0.0.0
USER 65534:65534
ENTRYPOINT ["/opt/agents/bin/python", "-m"]

FROM ${BASE_IMAGE} AS gateway
RUN groupadd --gid 10001 gateway \
    && useradd --uid 10001 --gid gateway --home-dir /data --no-create-home --shell /usr/sbin/nologin gateway \
    && install -d -o gateway -g gateway /data
COPY --from=build /opt/gateway /opt/gateway
# Without `database`, the embedded server's data and programs both go under /data, so they stay of one major version.
ENV PATH=/opt/gateway/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    XDG_CACHE_HOME=/data/cache \
    A2A_GATEWAY_DATA_DIR=/data/state \
    A2A_GATEWAY_LISTEN_HTTP=0.0.0.0:8080 \
    A2A_GATEWAY_LISTEN_GRPC=0.0.0.0:50051
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8080 50051
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s CMD ["python", "-m", "service.healthcheck"]
# The gateway is process 1 and handles SIGTERM itself: it drains, then exits with 0.
ENTRYPOINT ["a2a-gateway"]
CMD ["serve"]
