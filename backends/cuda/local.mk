if WITH_CUDA
CUDA_PLUGIN_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS) -DTN_CUDA_MAJOR='"$(CUDA_MAJOR)"' \
	-DTN_CUDA_LIBRARY_DIRECTORY='"$(CUDA_LIBDIR)"'

backend_LTLIBRARIES += tenon-cuda.la
tenon_cuda_la_CPPFLAGS = $(CUDA_PLUGIN_CPPFLAGS)
tenon_cuda_la_LDFLAGS = $(BACKEND_LDFLAGS) -pthread
tenon_cuda_la_LIBADD = backends/kit/libkit.la
tenon_cuda_la_SOURCES = \
	backends/cuda/kernels/activation.c backends/cuda/kernels/activation.h \
	backends/cuda/kernels/attention.c backends/cuda/kernels/attention.h \
	backends/cuda/kernels/blas.c backends/cuda/kernels/blas.h \
	backends/cuda/kernels/convolution.c backends/cuda/kernels/convolution.h \
	backends/cuda/driver/collectives.h \
	backends/cuda/driver/compiler.c backends/cuda/driver/compiler.h \
	backends/cuda/driver/device.c backends/cuda/driver/device.h \
	backends/cuda/kernels/indexing.c \
	backends/cuda/driver/kernels.c backends/cuda/driver/kernels.h \
	backends/cuda/driver/library.c backends/cuda/driver/library.h \
	backends/cuda/plugin.c \
	backends/cuda/kernels/product.c \
	backends/cuda/driver/replay.c backends/cuda/driver/replay.h \
	backends/cuda/kernels/work.c backends/cuda/kernels/work.h
if WITH_NCCL
CUDA_PLUGIN_CPPFLAGS += -DWITH_NCCL
tenon_cuda_la_SOURCES += backends/cuda/driver/collectives.c
endif
if WITH_CUDNN
tenon_cuda_la_SOURCES += \
	backends/cuda/kernels/dnn.c backends/cuda/kernels/dnn.h \
	backends/cuda/kernels/dnn_attention.c backends/cuda/kernels/dnn_convolution.c
endif
endif

EMBEDDED += \
	backends/cuda/kernels/attention.cu \
	backends/cuda/kernels/convolution.cu \
	backends/cuda/kernels/gather.cu \
	backends/cuda/kernels/matrices.cu \
	backends/cuda/kernels/pack.cu \
	backends/cuda/kernels/prelude.cu \
	backends/cuda/kernels/product.cu \
	backends/cuda/kernels/scatter.cu \
	backends/cuda/kernels/tiles.cu

$(tenon_cuda_la_OBJECTS): | $(EMBEDDED_OUTPUTS)
