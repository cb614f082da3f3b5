#!/usr/bin/env bash
# Uses Taskweft from outside the checkout, by a git URL and from `cargo package`, with no C compiler for the build.
set -euo pipefail
cd "$(dirname "$0")/.."

checkout=$PWD
# Shared with the workspace, so that the dependencies of `weft` are built at most once more.
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export CARGO_TARGET_DIR
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
real_cc=$(command -v cc)
version=$(cargo pkgid --package taskweft | sed 's/.*[@#]//')

# Rust links through `cc`, so that much must work. Anything else is refused.
forbid_c_compilers() {
    mkdir "$scratch/bin"
    cat >"$scratch/bin/cc" <<SCRIPT
#!/bin/sh
for argument; do
    case \$argument in
    -c | -E | -S | -x* | *.c | *.cc | *.cpp | *.[sS]) echo "a C compiler was asked for: \$*" >&2; exit 1 ;;
    esac
done
exec "$real_cc" "\$@"
SCRIPT
    chmod +x "$scratch/bin/cc"
    for name in c++ gcc g++ clang clang++; do ln -s /bin/false "$scratch/bin/$name"; done
    export PATH="$scratch/bin:$PATH" CC=false CXX=false
}

# Makes a project that holds the README's programs, with this dependency, and enters it.
enter_new_project() {
    cargo new --quiet --vcs none "$1"
    cd "$1"
    echo "taskweft = $2" >>Cargo.toml
    rm src/main.rs
    mkdir src/bin
    awk '/^```/ { inside = /^```rust/; count += inside; next } inside { print >("src/bin/readme-" count ".rs") }' \
        "$checkout/README.md"
}

# Takes the folder that they were built in. The second compiles a kernel for `cpu:0` as it runs.
run_programs() {
    for source in src/bin/*.rs; do
        TASKWEFT_CC=$real_cc TASKWEFT_CACHE=$scratch/cache timeout 60 "$1/$(basename "$source" .rs)"
    done
}

install_and_run_weft() {
    local root
    root=$(mktemp -d -p "$scratch")
    cargo install --quiet --debug --locked --root "$root" "$@"
    (cd "$root" && timeout 120 bin/weft replay)
}

by_git_url() (
    # A repository of the working tree, so that uncommitted changes are tried too.
    git init --quiet "$scratch/repository"
    git ls-files -z --cached --others --exclude-standard |
        tar --create --null --ignore-failed-read --files-from - | tar --extract -C "$scratch/repository"
    cd "$scratch/repository"
    git add --all
    git -c user.name=check -c user.email= -c commit.gpgsign=false commit --quiet --message Snapshot
    local url="file://$PWD"

    enter_new_project "$scratch/by-git" "{ git = \"$url\" }"
    cargo fetch --quiet
    TIMEFORMAT="a clean release build took %0R s, with %0U s of user and %0S s of system time"
    time cargo build --quiet --release --target-dir target
    run_programs target/release

    install_and_run_weft --git "$url" taskweft-stress
)

from_packages() (
    cargo package --quiet --package=taskweft{,-compilers,-places,-scheduler,-stress} --allow-dirty --no-verify
    mkdir -p "$scratch/packages/.cargo"
    cd "$scratch/packages"
    # The unpacked archives stand in for a registry.
    printf '[profile.dev.package."*"]\ndebug = false\n[patch.crates-io]\n' >.cargo/config.toml
    for crate in taskweft{,-compilers,-places,-scheduler,-stress}; do
        tar --extract --touch --file "$CARGO_TARGET_DIR/package/$crate-$version.crate"
        grep -q 'MIT License' "$crate-$version/LICENSE-MIT"
        grep -q 'Apache License' "$crate-$version/LICENSE-APACHE"
        grep -q Taskweft "$crate-$version/README.md"
        [ "$crate" = taskweft-stress ] || echo "$crate.path = \"$crate-$version\"" >>.cargo/config.toml
    done

    (enter_new_project from-packages "\"$version\"" && cargo build --quiet && run_programs "$CARGO_TARGET_DIR/debug")

    cd "taskweft-stress-$version"
    # This points the packaged lock file at the archives, and keeps its other versions.
    cargo update --quiet --workspace
    install_and_run_weft --path .
)

forbid_c_compilers
routes=("$@")
[ $# -gt 0 ] || routes=(by_git_url from_packages)
for route in "${routes[@]}"; do
    echo "$route"
    "$route"
done
