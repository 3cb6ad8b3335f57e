#!/usr/bin/env bash
# The op reference is what the op table gives.
set -euo pipefail

if ! "$TENON_BUILD_DIR/docs/op_reference" | diff -u "$TENON_SOURCE_DIR/docs/ops.md" -; then
    echo "docs/ops.md is out of date: run 'make op-reference'" >&2
    exit 1
fi
