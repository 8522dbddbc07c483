#!/usr/bin/env bash
# Builds the tests that need a GPU into a folder that runs on a machine with no Rust.
#
#   scripts/gpu-bundle.sh [FOLDER [CARGO OPTIONS...]]
#
# FOLDER is target/gpu-bundle by default. The options replace `--tests`, to bundle fewer.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
bundle=$(realpath -m "${1:-$root/target/gpu-bundle}")
options=("${@:2}")
[ ${#options[@]} -gt 0 ] || options=(--tests)

artifacts=$(cd "$root" && cargo test --no-run --message-format=json-render-diagnostics "${options[@]}")
executables() {
    grep "\"profile\":{[^}]*\"test\":$1" <<<"$artifacts" | grep -v '/builder/Cargo.toml"' |
        sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}

mkdir -p "$bundle"
rm -f "$bundle"/*.test
while read -r test; do
    # Outside the builder, only the tests that need a GPU are marked as ignored.
    if [[ $("$test" --list --ignored) == *": test"* ]]; then
        cp "$test" "$bundle/$(basename "$test").test"
    fi
done < <(executables true)
# The tests of the command line look for the program beside themselves.
while read -r program; do
    cp "$program" "$bundle/"
done < <(executables false | grep '/ferrotile$')
cp "$root/scripts/gpu-run.sh" "$bundle/run.sh"

echo "Copy $bundle to a machine with a GPU, and start run.sh there."
