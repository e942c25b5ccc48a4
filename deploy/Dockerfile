# The image of the board and of its pods. Build it from the repository's root:
#   docker build -f deploy/Dockerfile -t conveyor-agent:0.1.0 .

FROM node:22-bookworm-slim AS node

FROM rust:1.95-bookworm AS build
# The build bundles the page's libraries with npm.
COPY --from=node /usr/local/ /usr/local/
WORKDIR /src
COPY . .
RUN cargo build --locked --release

FROM node
ARG CLAUDE_CODE=2.1.358
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git git-lfs openssh-client sqlite3 \
    && rm -rf /var/lib/apt/lists/* \
    && npm install --global "@anthropic-ai/claude-code@${CLAUDE_CODE}" \
    && npm cache clean --force \
    && useradd --create-home --uid 10001 --shell /bin/bash conveyor \
    && install -d -o conveyor -g conveyor /work
COPY --from=build /src/target/release/conveyor-agent /usr/local/bin/

# A number, so that Kubernetes can see that it is not root.
USER 10001
WORKDIR /work
ENV CONVEYOR_SANDBOX=container CONVEYOR_WORKSPACE=/work/checkout CONVEYOR_STATE_DIR=/work/state LANG=C.UTF-8
# It needs no init: it catches signals and reaps orphans itself.
ENTRYPOINT ["conveyor-agent"]
