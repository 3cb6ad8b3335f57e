#!/usr/bin/env bash
# Fuzzes each of FUZZ_READERS for FUZZ_SECONDS under the sanitizers; `make fuzz` runs this. It needs
# Clang with libFuzzer. The corpus and any finding stay in the build's folder `fuzz`.
set -euo pipefail
mkdir -p "$TENON_BUILD_DIR"/fuzz/{stablehlo,bytecode,safetensors,npy}
cd "$TENON_BUILD_DIR/fuzz"

shopt -s globstar
read -ra jansson <<<"$(pkg-config --cflags --libs jansson)"
"${CLANG:-clang}" -std=c11 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -D_GNU_SOURCE -DTN_BIN_TO_LIB='"."' -DPACKAGE_VERSION='"fuzz"' \
    -I"$TENON_SOURCE_DIR" -I"$TENON_SOURCE_DIR/include" \
    "$TENON_SOURCE_DIR"/{tests/core/io/fuzz,core/**}/*.c \
    "${jansson[@]}" -lm -o readers

export TENON_BACKEND=reference
cp "$TENON_SOURCE_DIR"/tests/core/io/programs/*.mlir stablehlo/
cp "$TENON_SOURCE_DIR"/tests/core/io/programs/*.mlirbc bytecode/
ROUND_TRIP_FOLDER=$PWD/stablehlo ../tests/core/io/round_trip
for type in i1 i8 ui16 i32 i64 f16 bf16 f32 f64; do
    tensor="tensor<2x3x$type>"
    echo "func.func @f() -> $tensor { %c = stablehlo.constant dense<0> : $tensor
        return %c : $tensor }" >seed.mlir
    [[ $type == bf16 ]] || ../tenon run seed.mlir --outputs "npy/$type.npy"
    sed -i "s/-> $tensor/-> ($tensor, $tensor)/; s/return %c :/return %c, %c : $tensor,/" seed.mlir
    ../tenon run seed.mlir --outputs "safetensors/$type"
    tail -c +9 "safetensors/$type" >"safetensors/bare-$type"
done
for reader in ${FUZZ_READERS-stablehlo bytecode safetensors npy}; do
    FUZZ_READER=$reader ./readers -max_total_time="${FUZZ_SECONDS:-600}" -max_len=10000 -timeout=20 \
        -artifact_prefix="$reader-" "$reader"
done
