#!/usr/bin/env bash
# Fuzzes each reader for FUZZ_SECONDS under the sanitizers; `make fuzz` runs this. It needs Clang
# with libFuzzer. The corpus and any finding stay in the build's folder `fuzz`.
set -euo pipefail
mkdir -p "$TENON_BUILD_DIR"/fuzz/{stablehlo,safetensors,npy}
cd "$TENON_BUILD_DIR/fuzz"

read -ra jansson <<<"$(pkg-config --cflags --libs jansson)"
"${CLANG:-clang}" -std=c11 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -D_GNU_SOURCE -DTN_BIN_TO_LIB='"."' -DPACKAGE_VERSION='"fuzz"' \
    -I"$TENON_SOURCE_DIR" -I"$TENON_SOURCE_DIR/include" \
    "$TENON_SOURCE_DIR"/{tests/fuzz,core/{base,device,graph,autodiff,ops,io,io/stablehlo}}/*.c \
    "${jansson[@]}" -lm -o readers

forms=$TENON_SOURCE_DIR/tests/programs/forms.mlir
cp "$forms" stablehlo/
ROUND_TRIP_FOLDER=$PWD/stablehlo ../tests/round_trip
../tenon run "$forms" --outputs safetensors/seed
../tenon run "$forms" --outputs npy/seed.npy
for reader in stablehlo safetensors npy; do
    FUZZ_READER=$reader ./readers -max_total_time="${FUZZ_SECONDS:-600}" -max_len=10000 -timeout=20 \
        -artifact_prefix="$reader-" "$reader"
done
