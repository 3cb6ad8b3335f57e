#!/usr/bin/env bash
# What was written against the first release must keep working: the ABI's numbers and offsets, a
# plugin built with the first header, and the library's functions and types.
set -euo pipefail
first=$TENON_SOURCE_DIR/tests/release/first
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# A program that prints every enumerator, and the offset and size of every field, of the first ABI.
awk '
    BEGIN { print "#include <stdio.h>\n#include <tenon/backend.h>\nint main(void) {" }
    /^typedef struct tn_[a-z_]+ \{/ { type = $3; next }
    /^\}/ { type = "" }
    { sub(/\/\*.*/, ""); if (/^ +\*/) next }
    type && (match($0, /\(\*[a-z_]+\)\(/) || match($0, /[a-z_]+(\[[0-9]+\])?; *$/)) && !continued {
        field = substr($0, RSTART, RLENGTH)
        gsub(/\[.*|[^a-z_]/, "", field)
        printf "printf(\"%s.%s %%zu %%zu\\n\", offsetof(%s, %s), sizeof(((%s *)0)->%s));\n",
            type, field, type, field, type, field
    }
    type { continued = /, *$/ }
    !type {
        while (match($0, /TN_[A-Z0-9_]+ =/)) {
            name = substr($0, RSTART, RLENGTH - 2)
            printf "printf(\"%s %%d\\n\", %s);\n", name, name
            $0 = substr($0, RSTART + RLENGTH)
        }
    }
    END { print "}" }
' "$first/tenon/backend.h" >"$work/layout.c"
cc -I"$first" "$work/layout.c" -o "$work/then"
cc -I"$TENON_SOURCE_DIR/include" "$work/layout.c" -o "$work/now"
"$work/then" >"$work/then.txt"
"$work/now" | diff "$work/then.txt" -
grep -qx 'tn_view.offset 40 8' "$work/then.txt"
grep -qx 'TN_OP_FUSION 7' "$work/then.txt"
echo "$(wc -l <"$work/then.txt") numbers and offsets are unchanged"

cc -std=gnu11 -O1 -shared -fPIC -I"$first" "$TENON_SOURCE_DIR"/backends/template/*.c -lm \
    -o "$work/tenon-first.so"
TENON_BACKEND_PATH=$work TENON_BACKEND=first TENON_FALLBACK=0 "$TENON_BUILD_DIR/examples/mlp" |
    awk '{ print; loss = $NF } END { exit !(NR && loss < 0.2) }'

library=$TENON_BUILD_DIR/.libs/libtenon.so
nm --dynamic --defined-only "$library" | awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }' |
    while read -r symbol; do
        grep -qrw "$symbol" "$TENON_SOURCE_DIR/include/tenon" ||
            { echo "$symbol is exported, but is in no public header" && exit 1; }
    done
describe=$TENON_SOURCE_DIR/tests/release/describe_library.sh
"$describe" "$library" >"$work/now.abi"
if ! grep -q "name='tn_device_options'" "$work/now.abi"; then
    echo "the library was built without -g, so only its symbols are compared"
    strip --strip-debug -o "$work/libtenon.so" "$library"
    "$describe" "$work/libtenon.so" >"$work/now.abi"
fi

# A struct that starts with its size may grow at its end. The description leaves out fields that are
# handles, so the places of those are checked here.
cc -std=c11 -fsyntax-only -I"$TENON_SOURCE_DIR/include" -xc - <<'END'
#include <tenon/nn.h>
#define AT(field, place) _Static_assert(offsetof(tn_attention_options, field) == place, #field)
AT(mask, 16); AT(offset, 24); AT(key_lengths, 32); AT(query_boundaries, 40); AT(key_boundaries, 48);
END
sed -i "s/\(name='tn_attention_options' size-in-bits=\)'512'/\1'448'/" "$work/now.abi"
abidiff --no-added-syms "$first/libtenon.abi" "$work/now.abi"

# The comparison must be able to see a field that has moved.
sed "/name='tn_device_options'/,/class-decl>/s/offset-in-bits='32'/offset-in-bits='48'/" \
    "$first/libtenon.abi" >"$work/broken.abi"
if abidiff "$first/libtenon.abi" "$work/broken.abi" >/dev/null; then
    echo "abidiff missed a changed type"
    exit 1
fi
