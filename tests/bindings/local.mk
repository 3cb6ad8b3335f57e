UNIT_TESTS += tests/bindings/pjrt
tests_bindings_pjrt_LDADD = libtenon-pjrt.la libtenon.la $(CHECK_LIBS)
EXTRA_tests_bindings_pjrt_DEPENDENCIES = tests/plugins/tenon-pair.la

check_LTLIBRARIES += tests/plugins/tenon-pair.la
tests_plugins_tenon_pair_la_SOURCES = tests/plugins/pair.c backends/template/element.c \
	backends/template/kernels.c backends/template/scalar.c
tests_plugins_tenon_pair_la_CPPFLAGS = $(AM_CPPFLAGS)
tests_plugins_tenon_pair_la_LDFLAGS = $(BACKEND_LDFLAGS) -rpath /nowhere
tests_plugins_tenon_pair_la_LIBADD = -lm

EXTRA_DIST += tests/bindings/package.sh tests/bindings/pjrt_layout.sh tests/bindings/python
FULL_CHECKS += check-package check-pjrt-layout check-python
check-pjrt-layout:
	CC='$(CC)' PYTHON='$(PYTHON)' $(srcdir)/tests/bindings/pjrt_layout.sh $(srcdir) $(PJRT_HEADER)

# The package from this tree, on TENON_BACKEND or else the best.
check-python: all tests/plugins/tenon-pair.la tests/conformance/faulty/tenon-faulty.la
	@if ! $(PYTHON) -c 'import jax' 2>/dev/null; then echo 'SKIP: $(PYTHON) has no jax'; exit 0; fi; \
	$(AM_TESTS_ENVIRONMENT) PYTHONPATH='$(abs_top_srcdir)/bindings/python' \
	TENON_LIBRARY_DIR='$(abs_top_builddir)/.libs' \
		$(PYTHON) -B -m unittest discover --start-directory $(srcdir)/tests/bindings/python

# JAX's own test harnesses against its CPU. HARNESS_OPTIONS=--sample=300 takes a quarter of a minute.
EXTRA_DIST += tests/bindings/harness_differences.txt tests/bindings/harnesses.py
FULL_CHECKS += check-harnesses
check-harnesses: all
	@if ! $(PYTHON) -c 'import absl, jax' 2>/dev/null; \
	then echo 'SKIP: $(PYTHON) lacks jax or absl-py'; exit 0; fi; \
	$(AM_TESTS_ENVIRONMENT) PYTHONPATH='$(abs_top_srcdir)/bindings/python'$${PYTHONPATH:+:$$PYTHONPATH} \
	TENON_LIBRARY_DIR='$(abs_top_builddir)/.libs' TENON_BACKEND=$${TENON_BACKEND:-cpu} \
		$(PYTHON) -B $(srcdir)/tests/bindings/harnesses.py $(HARNESS_OPTIONS)

check-package:
	@if ! $(PYTHON) -I -c 'import build, flax, optax' 2>/dev/null; \
	then echo 'SKIP: $(PYTHON) lacks build, flax or optax'; exit 0; fi; \
	MAKEFLAGS= PYTHON='$(PYTHON)' $(srcdir)/tests/bindings/package.sh $(srcdir)
