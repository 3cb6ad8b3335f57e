UNIT_TESTS += \
	tests/core/io/bytecode \
	tests/core/io/dlpack \
	tests/core/io/files \
	tests/core/io/round_trip \
	tests/core/io/stablehlo \
	tests/core/io/symbolic_shapes
EXTRA_DIST += tests/core/io/programs tests/core/io/programs.h

# Needs a Python with NumPy 2.1 and PyTorch 2.9, or later ones: make check-dlpack PYTHON=PATH
EXTRA_DIST += tests/core/io/dlpack_peers.py
FULL_CHECKS += check-dlpack
check-dlpack: all
	@if ! $(PYTHON) -c 'import numpy, torch' 2>/dev/null; then echo 'SKIP: no PyTorch'; exit 0; fi; \
	$(AM_TESTS_ENVIRONMENT) TENON_BACKEND=$${TENON_BACKEND:-cpu} \
	$(PYTHON) $(srcdir)/tests/core/io/dlpack_peers.py .libs/libtenon.so

# Needs a Python with JAX: make check-full PYTHON=PATH
EXTRA_DIST += tests/core/io/parse_with_jax.py
FULL_CHECKS += check-written-stablehlo
check-written-stablehlo: all tests/core/io/round_trip$(EXEEXT)
	@if ! $(PYTHON) -c 'import jax' 2>/dev/null; then echo 'SKIP: no JAX'; exit 0; fi; \
	$(AM_TESTS_ENVIRONMENT) folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && \
	ROUND_TRIP_FOLDER=$$folder tests/core/io/round_trip && $(PYTHON) $(srcdir)/tests/core/io/parse_with_jax.py "$$folder"

EXTRA_DIST += tests/core/io/bytecode_with_jax.py tests/core/io/exports_with_jax.py tests/core/io/libtenon.py
FULL_CHECKS += check-read-stablehlo
check-read-stablehlo: all
	@if ! $(PYTHON) -c 'import jax' 2>/dev/null; then echo 'SKIP: no JAX'; exit 0; fi; \
	$(AM_TESTS_ENVIRONMENT) export JAX_PLATFORMS=cpu TENON_BACKEND=$${TENON_BACKEND:-cpu}; \
	$(PYTHON) -B $(srcdir)/tests/core/io/bytecode_with_jax.py .libs/libtenon.so && \
	$(PYTHON) -B $(srcdir)/tests/core/io/exports_with_jax.py .libs/libtenon.so

EXTRA_DIST += tests/core/io/fuzz/mutator.c tests/core/io/fuzz/readers.c tests/core/io/fuzz/run.sh
fuzz: all tests/core/io/round_trip$(EXEEXT)
	$(AM_TESTS_ENVIRONMENT) $(srcdir)/tests/core/io/fuzz/run.sh
