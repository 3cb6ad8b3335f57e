#!/usr/bin/env bash
# pjrt_layout.sh SOURCE-FOLDER [HEADER]
# Compares each offset, size and number of bindings/pjrt/abi.h with the published pjrt_c_api.h.
# Without HEADER, pip downloads the wheel of TensorFlow that holds it (274 MB).
set -euo pipefail
source=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
ours=$source/bindings/pjrt/abi.h

if [[ -n ${2-} ]]; then
    cp "$2" "$work/pjrt_c_api.h"
elif "${PYTHON:-python3}" -m pip download --quiet --disable-pip-version-check --no-deps \
    --dest "$work" tensorflow-cpu==2.21.0; then
    "${PYTHON:-python3}" -c '
import sys, zipfile
sys.stdout.buffer.write(zipfile.ZipFile(sys.argv[1]).read(sys.argv[2]))
' "$work"/*.whl tensorflow/include/xla/pjrt/c/pjrt_c_api.h >"$work/pjrt_c_api.h"
else
    echo "SKIP: the published header could not be downloaded; set PJRT_HEADER"
    exit 0
fi
cd "$work"

# One line for each fact, as a macro that either header can expand.
{
    grep -oE 'PJRT_\w+ = [0-9]+' "$ours" | sed -E 's/(\w+) = .*/SHOW(\1)/'
    awk '/^typedef struct \{/ { count = 0; inside = 1; next }
        inside && /^\} PJRT_/ {
            inside = 0
            sub(/;/, "", $2)
            for (i = 0; i < count; i++) print "FIELD(" $2 ", " fields[i] ")"
        }
        inside && /;$/ && !/PJRT_HEAD|\};|pjrt_slot/ {
            sub(/\)\(.*|;$/, "")
            match($0, /[a-z_0-9]+$/)
            fields[count++] = substr($0, RSTART)
        }' "$ours"
    grep -oE 'X\([0-9]+, \w+' "$ours" | sed -E 's/X\(([0-9]+), (\w+)/SLOT(\1, \2)/'
} >facts.inc

cat >facts.c <<'END'
#include <stdio.h>
#define SHOW(fact) printf("%s %zu\n", #fact, (size_t)(fact));
#define FIELD(type, field) \
    printf("%s %s %zu %zu\n", #type, #field, offsetof(type, field), sizeof(((type *)0)->field));
#define SLOT(number, name) printf("%s %zu\n", #name, SLOT_OFFSET(number, name));
#ifdef OURS
#include "bindings/pjrt/abi.h"
#define SLOT_OFFSET(number, name) offsetof(PJRT_Api, slots[number])
#define TABLE_SIZE offsetof(PJRT_Api, slots[SLOT_COUNT])
#else
#include "pjrt_c_api.h"
#define SLOT_OFFSET(number, name) offsetof(PJRT_Api, PJRT_##name)
#define TABLE_SIZE PJRT_Api_STRUCT_SIZE
#endif
int main(void) {
    SHOW(TABLE_SIZE)
#include "facts.inc"
}
END
${CC:-cc} -DOURS -I"$source" -I"$source/include" facts.c -o ours
${CC:-cc} facts.c -o published
diff -u <(./published) <(./ours)
echo "$(./ours | wc -l) offsets, sizes and numbers agree with the published header"
