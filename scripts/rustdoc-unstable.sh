#!/bin/sh
# A `RUSTDOC` with unstable options. Only rustdoc sees the variable, since build scripts that watch it would rebuild everything.
RUSTC_BOOTSTRAP=1 exec rustdoc "$@"
