#!/usr/bin/env bash
# Prints the exported functions of a library and the public types that they use, for abidiff.
set -euo pipefail
abidw --suppr "$(dirname "$0")/private.abignore" --exported-interfaces-only --no-corpus-path \
    --no-comp-dir-path --no-elf-needed --no-architecture --no-show-locs "${1:?name the library}"
