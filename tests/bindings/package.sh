#!/usr/bin/env bash
# package.sh SOURCE-FOLDER [BUILD-FOLDER]
# Makes the source distribution and a wheel from that, installs the wheel elsewhere, and uses it as
# a JAX user, a vendor and a C programmer would. With a build folder, nothing is compiled again.
# $PYTHON needs build, jax, flax and optax.
set -euo pipefail
source=$(realpath "$1")
python=$(command -v "${PYTHON:-python3}")
[[ $python == /* ]] || python=$PWD/$python
if [[ -n ${2-} ]]; then
    TENON_BUILD_DIR=$(realpath "$2")
    export TENON_BUILD_DIR
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset TENON_BACKEND_PATH TENON_LIBRARY_DIR JAX_PLATFORMS
export PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONDONTWRITEBYTECODE=1 TENON_BACKEND=cpu

quietly() {
    "$@" >log 2>&1 || { cat log && exit 1; }
}

quietly "$python" -m build --sdist --outdir . "$source"
if PKG_CONFIG_LIBDIR=$work PKG_CONFIG_PATH='' "$python" -m pip wheel tenon-*.tar.gz >log 2>&1 ||
    ! grep 'apt-get install libjansson-dev' log; then
    cat log && echo "a missing system package was not named" && exit 1
fi
TENON_CONFIGURED_DIR=${TENON_BUILD_DIR-} quietly "$python" -m pip wheel tenon-*.tar.gz
quietly "$python" -m pip install --target site tenon-*.whl
prefix=$(PYTHONPATH=site "$python" -c 'import tenon; print(tenon.prefix())')
export PYTHONPATH=$work/site PATH=$work/site/bin:$PATH PKG_CONFIG_PATH=$prefix/lib/pkgconfig

read -ra flags < <(pkg-config --cflags --libs tenon)
cc "$source/examples/mlp.c" "${flags[@]}" -Wl,-rpath,"$prefix/lib" -o mlp
./mlp | awk '{ loss = $NF } END { exit !(NR && loss < 0.2) }'
quietly tenon new-backend fresh
quietly make -C fresh

"$python" - <<'END'
import json, tenon
absent = json.loads((tenon.prefix() / "absent.json").read_text())
built = {listing.name.partition(":")[0] for listing in tenon.backends()}
assert set(absent) == {"cpu", "cuda", "vulkan"} - built, (absent, built)
END
echo '{"abacus": "beads"}' >"$prefix/absent.json"
"$python" -c 'import tenon; tenon.Device("abacus")' >log 2>&1 || true
grep 'without the abacus backend. Install beads' log

# follows_jax STEPS: the example's losses on TENON_BACKEND are those in jax.txt.
follows_jax() {
    JAX_PLATFORMS=tenon "$python" "$source/examples/jax/train.py" --steps "$1" >tenon.txt
    grep "^on TenonDevice(id=0, $TENON_BACKEND:" tenon.txt
    awk -v steps="$1" '$1 == "step" && NR == FNR { loss[$2] = $4 }
        $1 == "step" && NR > FNR { print; agreed += ($4 / loss[$2] - 1) ^ 2 < 1e-6 }
        END { exit agreed != steps / 10 + 1 }' jax.txt tenon.txt || { cat jax.txt && exit 1; }
}
JAX_PLATFORMS=cpu "$python" "$source/examples/jax/train.py" --steps 40 >jax.txt
follows_jax 40
TENON_BACKEND=fresh TENON_BACKEND_PATH=$work/fresh follows_jax 10

"$python" -m unittest discover --start-directory "$source/tests/bindings/python"
