# BASE needs apt-get, and a glibc no older than that of BUILDER. See docs/install.md.
ARG BUILDER=docker.io/library/rust:1.100-bookworm
ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked && install -s target/release/iop-agent /iop-agent

FROM ${BASE}
# The owner of the repository that is mounted at /repo.
ARG UID=1000
RUN apt-get update \
    && apt-get install -y --no-install-recommends fuse3 git ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --non-unique --uid "$UID" agent \
    && install -d -o agent -g agent /repo \
    && install -d -o agent -g agent -m 700 /state
COPY --from=build /iop-agent /usr/local/bin/
COPY LICENSE-MIT LICENSE-APACHE /usr/local/share/doc/iop-agent/
USER agent
ENV IOP_STATE_DIR=/state
WORKDIR /repo
ENTRYPOINT ["iop-agent"]
CMD ["doctor"]
