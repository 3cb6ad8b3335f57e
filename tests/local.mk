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
check_PROGRAMS += tests/dispatch
TESTS += tests/dispatch
tests_dispatch_CPPFLAGS = $(AM_CPPFLAGS) $(JANSSON_CFLAGS)
tests_dispatch_LDADD = $(TEST_LIBS)
include tests/release/local.mk
if WITH_CPU
check_PROGRAMS += tests/cpu
tests_cpu_LDADD = $(TEST_LIBS)
TESTS += tests/cpu tests/bench.sh
endif
EXTRA_DIST += tests/bench.sh
check_PROGRAMS += tests/elementwise
TESTS += tests/elementwise
tests_elementwise_SOURCES = tests/elementwise.c tests/ops_support.h
tests_elementwise_LDADD = $(TEST_LIBS)

check_PROGRAMS += tests/shape
TESTS += tests/shape
tests_shape_SOURCES = tests/shape.c tests/ops_support.h
tests_shape_LDADD = $(TEST_LIBS)

check_PROGRAMS += tests/reduce
TESTS += tests/reduce
tests_reduce_SOURCES = tests/reduce.c tests/ops_support.h
tests_reduce_LDADD = $(TEST_LIBS)

check_PROGRAMS += tests/dot
TESTS += tests/dot
tests_dot_SOURCES = tests/dot.c tests/ops_support.h
tests_dot_LDADD = $(TEST_LIBS)

check_PROGRAMS += tests/op_rules
TESTS += tests/op_rules
tests_op_rules_LDADD = $(TEST_LIBS)
check_PROGRAMS += tests/indexing
TESTS += tests/indexing
tests_indexing_SOURCES = tests/indexing.c tests/ops_support.h
tests_indexing_LDADD = $(TEST_LIBS)

TESTS += tests/docs.sh
EXTRA_DIST += tests/docs.sh tests/language_models.sh

if WITH_LANGUAGE_MODELS
check_PROGRAMS += tests/examples
TESTS += tests/examples tests/language_models.sh
tests_examples_SOURCES = tests/examples.c examples/gpt2/model.c
tests_examples_CPPFLAGS = $(LANGUAGE_MODEL_CPPFLAGS)
tests_examples_LDADD = examples/libcommon.la $(TEST_LIBS)
endif
include tests/nn.mk
include tests/faulty/local.mk
include tests/autodiff.mk
include tests/io.mk

check_PROGRAMS += tests/kernel_cache
TESTS += tests/kernel_cache
tests_kernel_cache_LDADD = backends/common/libcommon.la $(TEST_LIBS)
if WITH_VULKAN
check_PROGRAMS += tests/vulkan tests/vulkan_kernels
TESTS += tests/vulkan tests/vulkan_kernels
tests_vulkan_SOURCES = tests/vulkan.c tests/ops_support.h
tests_vulkan_LDADD = $(TEST_LIBS)
tests_vulkan_kernels_CPPFLAGS = $(AM_CPPFLAGS) $(VULKAN_CFLAGS) -DSPIRV_VAL='"$(SPIRV_VAL)"'
tests_vulkan_kernels_LDADD = backends/vulkan/libstages.la $(VULKAN_LIBS) $(CHECK_LIBS)
check_LTLIBRARIES += tests/vulkan_loader.la
tests_vulkan_loader_la_CPPFLAGS = $(AM_CPPFLAGS) $(VULKAN_CFLAGS)
tests_vulkan_loader_la_LDFLAGS = $(BACKEND_LDFLAGS) -rpath $(libdir)

# Builds the plugin and checks its kernels without the rest of Tenon, to try another SDK.
check-vulkan-kernels: $(EMBEDDED_OUTPUTS)
	$(MAKE) $(AM_MAKEFLAGS) tenon-vulkan.la tests/vulkan_kernels$(EXEEXT)
	tests/vulkan_kernels$(EXEEXT)
endif

if WITH_CUDA
include tests/standin/local.mk
check_PROGRAMS += tests/cuda
TESTS += tests/cuda.sh
tests_cuda_LDADD = $(TEST_LIBS)
EXTRA_tests_cuda_DEPENDENCIES = $(STANDIN_LINKS)
endif
EXTRA_DIST += tests/cuda.sh
endif
