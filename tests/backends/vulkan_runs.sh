#!/bin/sh
# Runs, submissions and threads on the vulkan plugin, with an empty kernel cache.
set -eu

TENON_CACHE_DIR=$(mktemp -d)
export TENON_CACHE_DIR TEST_BACKEND=vulkan
trap 'rm -rf "$TENON_CACHE_DIR"' EXIT
loader=$TENON_BUILD_DIR/tests/backends/.libs/vulkan_loader.so
TENON_VULKAN_LOADER=$loader TEST_DRIVER=$loader "$TENON_BUILD_DIR/tests/backends/compiling_threads"
"$TENON_BUILD_DIR/tests/core/runtime/runs"
CK_RUN_CASE=switch "$TENON_BUILD_DIR/tests/backends/sorts"
