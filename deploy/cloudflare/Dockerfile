FROM node:24-trixie-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates coreutils git procps tini util-linux \
    && rm -rf /var/lib/apt/lists/* \
    && mkdir /workspace

# Add your agent here, in a folder on PATH. Do not count on ENV or WORKDIR: commands inherit neither.
# RUN npm install --global @anthropic-ai/claude-code

# The container stops when this ends. tini reaps detached processes, which sleep would leave as zombies.
ENTRYPOINT ["tini", "--", "sleep", "infinity"]
