#!/bin/sh
# `tenon bench` runs every workload at its small size, reports it, and refuses bad usage.
set -eu
tenon="$TENON_BUILD_DIR/tenon"
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
export TENON_FALLBACK=0

"$tenon" bench --size small --samples 1 --json --save "$folder" >"$folder/report"
for workload in gpt2 lm-loss flow rows mlp gemm conv sort scan loop dispatch meta; do
    grep -q "\"workload\": \"$workload\"" "$folder/report"
done
test "$(grep -c '"median_ms"' "$folder/report")" -eq 12
test -s "$folder/gpt2.inputs.safetensors"
test -s "$folder/flow.results.safetensors"

refuses() {
    expected=$1
    shift
    status=0
    "$@" >/dev/null 2>"$folder/message" || status=$?
    test "$status" -eq "$expected" && test -s "$folder/message"
}
refuses 2 "$tenon" bench no-such-workload
refuses 2 "$tenon" bench --size huge
refuses 2 "$tenon" bench --scale 0
refuses 2 "$tenon" bench dispatch --save "$folder/absent"
refuses 3 env TENON_BACKEND=absent "$tenon" bench dispatch
