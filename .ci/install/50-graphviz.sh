# shellcheck shell=bash
# Graphviz, which must be able to draw the graphs that a context writes.
if ! command -v dot >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        graphviz fonts-dejavu-core
fi
