#!/bin/sh
# Tests the cuda plugin on the stand-in driver, or with TEST_GPU=1 on the machine's GPU.
set -eu

if [ -z "${TEST_GPU:-}" ]; then
    if ! command -v c++ > /dev/null; then
        echo "the stand-in driver needs a C++ compiler"
        exit 77
    fi
    LD_LIBRARY_PATH="$TENON_BUILD_DIR/standin${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    export LD_LIBRARY_PATH TEST_DRIVER=libcuda.so.1
fi
TENON_CACHE_DIR=$(mktemp -d)
export TENON_CACHE_DIR
trap 'rm -rf "$TENON_CACHE_DIR"' EXIT
TEST_BACKEND=cuda "$TENON_BUILD_DIR/tests/backends/compiling_threads"
"$TENON_BUILD_DIR/tests/backends/cuda"
TEST_BACKEND=cuda "$TENON_BUILD_DIR/tests/core/io/dlpack"
TEST_BACKEND=cuda "$TENON_BUILD_DIR/tests/core/runtime/runs"
TEST_BACKEND=cuda CK_RUN_CASE=replay_follows_new_tensors_and_a_moved_workspace \
    "$TENON_BUILD_DIR/tests/core/runtime/extents"
TEST_BACKEND=cuda CK_RUN_CASE=switch "$TENON_BUILD_DIR/tests/backends/sorts"

# Each kernel for convolutions, the staging around the library, and the mending after it.
TENON_FALLBACK=0 "$TENON_BUILD_DIR/tenon" conform --backend cuda --level full --failures '' \
    --filter corner/convolution/depthwise_strided/bf16/special \
    --filter corner/convolution/stem/f32/dense \
    --filter corner/convolution/strided/bf16/special \
    --filter corner/convolution/transposed/f16/special \
    --filter corner/convolution/expansion/bf16/activated
