# Each test program is one Check suite. It defines test_suite() and links $(TEST_LIBS).
if WITH_TESTS
AM_TESTS_ENVIRONMENT = TENON_BACKEND_PATH='$(abs_top_builddir)/.libs' \
	TENON_CACHE_DIR='$(abs_top_builddir)/kernel-cache' CC='$(CC)' \
	TENON_SOURCE_DIR='$(abs_top_srcdir)' TENON_BUILD_DIR='$(abs_top_builddir)'; \
	export TENON_BACKEND_PATH TENON_CACHE_DIR CC TENON_SOURCE_DIR TENON_BUILD_DIR;

TEST_LIBS = tests/support/libsupport.la libcore.la $(CHECK_LIBS)
check_LTLIBRARIES += tests/support/libsupport.la
tests_support_libsupport_la_SOURCES = tests/support/support.c tests/support/support.h \
	tests/support/fixture.h
EXTRA_DIST += tests/support/command.bash

# What a program links unless it says otherwise.
LDADD = $(TEST_LIBS)

UNIT_TESTS =
SCRIPT_TESTS = tests/core/structure.sh
check_PROGRAMS += $(UNIT_TESTS)
TESTS += $(UNIT_TESTS) $(SCRIPT_TESTS)
EXTRA_DIST += $(SCRIPT_TESTS)

include tests/core/ops/local.mk
include tests/core/autodiff/local.mk
include tests/core/io/local.mk
include tests/core/compile/local.mk
include tests/core/runtime/local.mk
include tests/core/nn/local.mk
include tests/backends/local.mk
include tests/bindings/local.mk
include tests/cli/local.mk
include tests/conformance/faulty/local.mk
include tests/docs/local.mk
include tests/language_models/local.mk
include tests/resnet/local.mk
include tests/release/local.mk
endif
