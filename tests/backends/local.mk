# What is particular to a backend; conformance covers the rest.
KIT_TESTS = tests/backends/hazards tests/backends/kernel_cache tests/backends/kernel_pool
KIT_TESTS += tests/backends/convolution_reader
check_PROGRAMS += $(KIT_TESTS)
TESTS += $(KIT_TESTS)
check_PROGRAMS += tests/backends/compiling_threads tests/backends/sorts
tests_backends_convolution_reader_LDADD = backends/kit/libkit.la $(TEST_LIBS)
tests_backends_hazards_LDADD = backends/kit/libkit.la $(TEST_LIBS)
tests_backends_kernel_pool_LDADD = backends/kit/libkit.la $(TEST_LIBS)
tests_backends_kernel_cache_LDADD = backends/kit/libkit.la $(TEST_LIBS)

EXTRA_DIST += tests/cli/bench.sh tests/backends/cpu_teams.sh tests/backends/cuda.sh tests/backends/cuda_hardware.sh
EXTRA_DIST += tests/backends/vulkan_runs.sh

if WITH_CPU
check_PROGRAMS += tests/backends/cpu tests/backends/cpu_teams
TESTS += tests/backends/cpu tests/backends/cpu_teams.sh tests/cli/bench.sh
check_PROGRAMS += tests/backends/cpu_chains tests/backends/cpu_convolution
TESTS += tests/backends/cpu_chains tests/backends/cpu_convolution
TESTS += tests/backends/sorts
tests_backends_cpu_teams_CFLAGS = $(AM_CFLAGS) $(OPENMP_CFLAGS)
endif

if WITH_VULKAN
check_PROGRAMS += tests/backends/vulkan tests/backends/vulkan_kernels
TESTS += tests/backends/vulkan tests/backends/vulkan_kernels tests/backends/vulkan_runs.sh
tests_backends_vulkan_kernels_CPPFLAGS = $(AM_CPPFLAGS) $(VULKAN_CFLAGS) -DSPIRV_VAL='"$(SPIRV_VAL)"'
tests_backends_vulkan_kernels_LDADD = backends/vulkan/libstages.la $(VULKAN_LIBS) $(CHECK_LIBS)
check_LTLIBRARIES += tests/backends/vulkan_loader.la
tests_backends_vulkan_loader_la_CPPFLAGS = $(AM_CPPFLAGS) $(VULKAN_CFLAGS)
tests_backends_vulkan_loader_la_LDFLAGS = $(BACKEND_LDFLAGS) -rpath $(libdir)

# Builds the plugin and checks its kernels without the rest of Tenon, to try another SDK.
check-vulkan-kernels: $(EMBEDDED_OUTPUTS)
	$(MAKE) $(AM_MAKEFLAGS) tenon-vulkan.la tests/backends/vulkan_kernels$(EXEEXT)
	tests/backends/vulkan_kernels$(EXEEXT)
endif

if WITH_CUDA
include tests/backends/standin/local.mk
check_PROGRAMS += tests/backends/cuda
TESTS += tests/backends/cuda.sh tests/backends/cuda_hardware.sh
tests_backends_cuda_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
FULL_CHECKS += check-cuda-convolutions
check-cuda-convolutions: all tests/backends/cuda tests/core/ops/convolution
	$(AM_TESTS_ENVIRONMENT) LD_LIBRARY_PATH=$(abs_builddir)/standin TEST_BACKEND=cuda \
		CK_RUN_CASE=lengths CK_TIMEOUT_MULTIPLIER=4 tests/core/ops/convolution
	$(AM_TESTS_ENVIRONMENT) for off in '' cudnn; do \
		LD_LIBRARY_PATH=$(abs_builddir)/standin TENON_CUDA_DISABLE=$$off TENON_FALLBACK=0 \
		./tenon conform --backend cuda --level full --timeout 300 --filter 'corner/convolution/*/bf16' \
			--filter 'corner/convolution/*/f32/dense' || exit 1; \
	done
EXTRA_tests_backends_cuda_DEPENDENCIES = $(STANDIN_LINKS) $(STANDIN_DNN_LINK)
endif
