#!/usr/bin/env bash
# Runs a bundle that scripts/gpu-bundle.sh has built.
#
#   ./run.sh [plain] [memcheck] [racecheck] [synccheck] [-- TEST FILTERS...]
#
# With no mode it runs all four. The last three need compute-sanitizer, from the CUDA toolkit.
set -uo pipefail
cd "$(dirname "$0")" || exit

modes=()
while [ $# -gt 0 ] && [ "$1" != -- ]; do
    modes+=("$1")
    shift
done
filters=("${@:2}")
[ ${#modes[@]} -gt 0 ] || modes=(plain memcheck racecheck synccheck)

run() {
    local mode=$1 test=$2
    if [ "$mode" = plain ]; then
        "$test" --ignored --quiet "${filters[@]}"
    else
        # Left out: sizes that would take hours here, and tests that break the GPU on purpose.
        # Refused allocations and the like are errors that the tests expect.
        FERROTILE_TEST_SMALL=1 compute-sanitizer --tool "$mode" --error-exitcode 1 \
            --report-api-errors no --print-limit 20 \
            "$test" --ignored --quiet --skip huge --skip gpu_fault "${filters[@]}"
    fi
}

failed=()
for mode in "${modes[@]}"; do
    for test in ./*.test; do
        echo "== $mode: $test"
        run "$mode" "$test" || failed+=("$mode: $test")
    done
done

if [ ${#failed[@]} -gt 0 ]; then
    printf 'FAILED %s\n' "${failed[@]}"
    exit 1
fi
echo "Passed: ${modes[*]}"
