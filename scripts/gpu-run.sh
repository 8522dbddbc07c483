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

# The driver's compiler and the sanitizer each use about one core of a process, so the
# conformance suite is spread over several. Their output goes to logs/, and is shown on failure.
in_shares() {
    local count share status=0 logs pids=()
    count=$(nproc)
    [ "$count" -le 16 ] || count=16
    logs=logs/$1
    shift
    mkdir -p "$logs"
    for ((share = 0; share < count; share++)); do
        FERROTILE_TEST_SHARE=$share/$count "$@" >"$logs/$share" 2>&1 &
        pids+=($!)
    done
    for share in "${!pids[@]}"; do
        wait "${pids[share]}" || { status=1; cat "$logs/$share"; }
    done
    grep -hE '^test result|SUMMARY' "$logs"/* | sed 's/; finished.*//' | sort | uniq -c
    return $status
}

run() {
    local mode=$1 test=$2 spread=()
    [[ $test != ./conformance-* ]] || spread=(in_shares "$mode")
    if [ "$mode" = plain ]; then
        "$test" --ignored "${filters[@]}"
    else
        # Left out: sizes that would take hours here, and tests that break the GPU on purpose.
        # Refused allocations and the like are errors that the tests expect.
        # synccheck's own count of the mbarriers in a block falls short for the convolutions.
        FERROTILE_TEST_SMALL=1 "${spread[@]}" compute-sanitizer --tool "$mode" --error-exitcode 1 \
            --report-api-errors no --print-limit 20 --num-cuda-barriers 1024 \
            "$test" --ignored --test-threads 1 --skip huge --skip gpu_fault --skip loading:: \
            "${filters[@]}"
    fi
}

failed=()
for test in ./conformance-*.test; do
    [ -e "$test" ] || continue
    echo "== filling the driver's cache"
    in_shares loading "$test" --ignored loading:: || failed+=("loading: $test")
done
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
