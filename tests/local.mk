# Each test program is one Check suite. It defines test_suite() and links $(TEST_LIBS).
if WITH_TESTS
TEST_LIBS = tests/libsupport.la libcore.la $(CHECK_LIBS)
check_LTLIBRARIES += tests/libsupport.la
tests_libsupport_la_SOURCES = tests/support.c tests/support.h
AM_TESTS_ENVIRONMENT = TENON_BACKEND_PATH='$(abs_top_builddir)/.libs' \
	TENON_CACHE_DIR='$(abs_top_builddir)/kernel-cache' \
	TENON_SOURCE_DIR='$(abs_top_srcdir)' TENON_BUILD_DIR='$(abs_top_builddir)'; \
	export TENON_BACKEND_PATH TENON_CACHE_DIR TENON_SOURCE_DIR TENON_BUILD_DIR;

check_PROGRAMS += tests/runtime tests/fusion
TESTS += tests/runtime tests/fusion
tests_runtime_LDADD = $(TEST_LIBS)
tests_fusion_LDADD = $(TEST_LIBS)
if WITH_CPU
check_PROGRAMS += tests/cpu
tests_cpu_LDADD = $(TEST_LIBS)
TESTS += tests/cpu tests/bench.sh
endif
EXTRA_DIST += tests/bench.sh

if WITH_CUDA
include tests/standin/local.mk
endif
endif
