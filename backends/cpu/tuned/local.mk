if WITH_CPU
# Registers change type from one step to the next, and loops vectorise only where a branch that is
# not taken may be computed all the same.
CPU_CFLAGS = $(AM_CFLAGS) $(OPENMP_CFLAGS) $(SLEEF_CFLAGS) $(HWLOC_CFLAGS) -fno-strict-aliasing \
	-fno-math-errno -fno-trapping-math -ffp-contract=off $(CPU_PEEL_CFLAGS)

backend_LTLIBRARIES += tenon-cpu.la
tenon_cpu_la_CFLAGS = $(CPU_CFLAGS)
tenon_cpu_la_LDFLAGS = $(BACKEND_LDFLAGS) $(OPENMP_CFLAGS)
tenon_cpu_la_LIBADD = libcpu-portable.la
tenon_cpu_la_SOURCES = \
	backends/cpu/tuned/attention/attention.h \
	backends/cpu/tuned/attention/backward.c \
	backends/cpu/tuned/attention/forward.c \
	backends/cpu/tuned/attention/kernel.c \
	backends/cpu/tuned/attention/notes.c \
	backends/cpu/tuned/attention/scores.c \
	backends/cpu/tuned/attention/seen.c \
	backends/cpu/tuned/convolution/direct.h \
	backends/cpu/tuned/convolution/kernel.c \
	backends/cpu/tuned/convolution/onednn.c \
	backends/cpu/tuned/convolution/onednn.h \
	backends/cpu/tuned/convolution/plan.c \
	backends/cpu/tuned/convolution/run.c \
	backends/cpu/tuned/convolution/staging.c \
	backends/cpu/tuned/convolution/staging.h \
	backends/cpu/tuned/device.h \
	backends/cpu/tuned/fusion/apart.c \
	backends/cpu/tuned/fusion/box.c \
	backends/cpu/tuned/fusion/box.h \
	backends/cpu/tuned/fusion/chains.c \
	backends/cpu/tuned/fusion/combine.c \
	backends/cpu/tuned/fusion/facts.c \
	backends/cpu/tuned/fusion/gather.c \
	backends/cpu/tuned/fusion/gather.h \
	backends/cpu/tuned/fusion/kernel.c \
	backends/cpu/tuned/fusion/lower.c \
	backends/cpu/tuned/fusion/lower.h \
	backends/cpu/tuned/fusion/nest.c \
	backends/cpu/tuned/fusion/nest.h \
	backends/cpu/tuned/fusion/pack.c \
	backends/cpu/tuned/fusion/place.c \
	backends/cpu/tuned/fusion/plan.h \
	backends/cpu/tuned/fusion/run.c \
	backends/cpu/tuned/fusion/schedule.c \
	backends/cpu/tuned/fusion/streams.c \
	backends/cpu/tuned/fusion/traffic.c \
	backends/cpu/tuned/loops.h \
	backends/cpu/tuned/memory.c \
	backends/cpu/tuned/native/assembler.c \
	backends/cpu/tuned/native/assembler.h \
	backends/cpu/tuned/native/function.c \
	backends/cpu/tuned/native/function.h \
	backends/cpu/tuned/native/instructions.c \
	backends/cpu/tuned/native/instructions.h \
	backends/cpu/tuned/onednn.c \
	backends/cpu/tuned/onednn.h \
	backends/cpu/tuned/plugin.c \
	backends/cpu/tuned/processor.c \
	backends/cpu/tuned/product/kernel.c \
	backends/cpu/tuned/product/multiply.c \
	backends/cpu/tuned/product/multiply.h \
	backends/cpu/tuned/product/onednn.c \
	backends/cpu/tuned/product/onednn.h \
	backends/cpu/tuned/product/plain.c \
	backends/cpu/tuned/product/thin.c \
	backends/cpu/tuned/rows.c \
	backends/cpu/tuned/scalar.h \
	backends/cpu/tuned/sort/by_comparator.c \
	backends/cpu/tuned/sort/by_key.c \
	backends/cpu/tuned/sort/comparator.c \
	backends/cpu/tuned/sort/comparator.h \
	backends/cpu/tuned/sort/keys.h \
	backends/cpu/tuned/sort/radix.c \
	backends/cpu/tuned/threads.c \
	backends/kit/convolution.c

# Compiled once for each instruction set.
CPU_VECTOR_FILES = \
	backends/cpu/tuned/vector/arithmetic.c \
	backends/cpu/tuned/vector/combiners.h \
	backends/cpu/tuned/vector/compounds.c \
	backends/cpu/tuned/vector/conversions.c \
	backends/cpu/tuned/vector/exponential.h \
	backends/cpu/tuned/vector/functions.c \
	backends/cpu/tuned/vector/gathers.c \
	backends/cpu/tuned/vector/indexed_products.c \
	backends/cpu/tuned/vector/isa.h \
	backends/cpu/tuned/vector/products.c \
	backends/cpu/tuned/vector/reducers.c \
	backends/cpu/tuned/vector/scans.c \
	backends/cpu/tuned/vector/softmax.c \
	backends/cpu/tuned/vector/table.c \
	backends/cpu/tuned/vector/transfers.c

noinst_LTLIBRARIES += libcpu-portable.la
libcpu_portable_la_SOURCES = $(CPU_VECTOR_FILES)
libcpu_portable_la_CFLAGS = $(CPU_CFLAGS)

if CPU_X86
noinst_LTLIBRARIES += libcpu-avx2.la libcpu-avx512.la
libcpu_avx2_la_SOURCES = $(CPU_VECTOR_FILES)
libcpu_avx2_la_CFLAGS = $(CPU_CFLAGS) -DCPU_BUILD_AVX2 -mavx2 -mfma -mtune=skylake
libcpu_avx512_la_SOURCES = $(CPU_VECTOR_FILES)
libcpu_avx512_la_CFLAGS = $(CPU_CFLAGS) -DCPU_BUILD_AVX512 -mavx512f -mavx512vl -mavx512bw \
	-mavx512dq -mfma -mtune=skylake-avx512 -mprefer-vector-width=512
tenon_cpu_la_CFLAGS += -DCPU_HAS_X86_BUILDS
tenon_cpu_la_LIBADD += libcpu-avx2.la libcpu-avx512.la
endif

tenon_cpu_la_LIBADD += $(SLEEF_LIBS) $(HWLOC_LIBS) -ldnnl -lm
endif
