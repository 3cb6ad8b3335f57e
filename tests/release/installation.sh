#!/usr/bin/env bash
# Installs, moves the tree, and builds and trains a program against it from C and from C++.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset TENON_BACKEND_PATH TENON_BACKEND

make --silent --no-print-directory -C "$TENON_BUILD_DIR" install DESTDIR="$work/staged" \
    >"$work/install.log" 2>&1 || { cat "$work/install.log" && exit 1; }
command=$(find "$work/staged" -type f -path '*/bin/tenon')
mv "${command%/bin/tenon}" "$work/moved"
PKG_CONFIG_PATH=$(dirname "$(find "$work/moved" -name tenon.pc)")
export PKG_CONFIG_PATH
cd "$work"

moved/bin/tenon backends | grep '^reference:0'
if ldd "$PKG_CONFIG_PATH/../libtenon.so" | grep -E 'cuda|nvrtc|blas|dnnl|mpi|vulkan'; then
    echo "the core links a library that only a plugin should"
    exit 1
fi
read -ra flags < <(pkg-config --cflags --libs tenon)
flags+=("-Wl,-rpath,$(pkg-config --variable=libdir tenon)" -Wall -Wextra -Werror)
cc -std=c11 "$TENON_SOURCE_DIR/examples/mlp.c" "${flags[@]}" -o from-c
c++ -std=c++17 -x c++ "$TENON_SOURCE_DIR/examples/mlp.c" "${flags[@]}" -o from-c++
for program in from-c from-c++; do
    "./$program" | awk '{ print; loss = $NF } END { exit !(NR && loss < 0.2) }'
done

# C++ has its own forms of the macros for lists and options.
c++ -std=c++20 -x c++ - "${flags[@]}" -Wno-missing-field-initializers -o macros <<'END'
#include <tenon/tenon.h>
static bool is_five_alone(const int64_t *items, size_t count) { return count == 1 && *items == 5; }
static bool is_set(const tn_init *init) { return init->size == sizeof *init && init->seed == 7; }
int main() {
    int64_t next = 5;
    return !(is_five_alone(TN_SHAPE(next++)) && next == 6 && is_set(TN_INIT(.seed = 7)));
}
END
./macros
