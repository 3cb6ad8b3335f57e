#!/usr/bin/env bash
# The core's folders use each other in one direction, and no pass of the compiler uses another.
set -euo pipefail
cd "$TENON_SOURCE_DIR"

# forbid FOLDER PATTERN: no file under FOLDER includes a header of the core that matches.
forbid() {
    if grep -rnP --include='*.[ch]' "^#include \"core/($2)" "$1"; then
        echo "$1 may not use these"
        exit 1
    fi
}

layers=(base device graph autodiff ops io compile runtime nn)
for ((i = 0; i + 1 < ${#layers[@]}; i++)); do
    later=${layers[*]:i+1}
    forbid "core/${layers[i]}" "(${later// /|})/"
done

forbid bindings ""

for folder in core/compile/*/; do
    forbid "$folder" "compile/(?!ir/|$(basename "$folder")/)"
done
