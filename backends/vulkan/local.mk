VULKAN_KERNELS = \
	backends/vulkan/driver/probe.glsl \
	backends/vulkan/kernels/angles.glsl \
	backends/vulkan/kernels/attention.glsl \
	backends/vulkan/kernels/attention_cooperative.glsl \
	backends/vulkan/kernels/attention_exchanged.glsl \
	backends/vulkan/kernels/attention_in_place.glsl \
	backends/vulkan/kernels/attention_plain.glsl \
	backends/vulkan/kernels/attention_tiles.glsl \
	backends/vulkan/kernels/constants.glsl \
	backends/vulkan/kernels/convolution.glsl \
	backends/vulkan/kernels/convolution_runs.glsl \
	backends/vulkan/kernels/cooperative.glsl \
	backends/vulkan/kernels/elements.glsl \
	backends/vulkan/kernels/functions.glsl \
	backends/vulkan/kernels/multiply.glsl \
	backends/vulkan/kernels/packing.glsl \
	backends/vulkan/kernels/parts.glsl \
	backends/vulkan/kernels/prelude.glsl \
	backends/vulkan/kernels/product.glsl \
	backends/vulkan/kernels/product_runs.glsl \
	backends/vulkan/kernels/product_tiled.glsl \
	backends/vulkan/kernels/rows.glsl \
	backends/vulkan/kernels/runs.glsl \
	backends/vulkan/kernels/slabs.glsl \
	backends/vulkan/kernels/tiles.glsl
EMBEDDED += $(VULKAN_KERNELS)
EXTRA_DIST += backends/vulkan/kernels/constants.py

if WITH_VULKAN
# The part that needs no device, which tests use directly.
noinst_LTLIBRARIES += backends/vulkan/libstages.la
backends_vulkan_libstages_la_SOURCES = \
	backends/vulkan/kernels/attention.c \
	backends/vulkan/kernels/convolution.c \
	backends/vulkan/kernels/duration.c backends/vulkan/kernels/duration.h \
	backends/vulkan/kernels/packing.c backends/vulkan/kernels/packing.h \
	backends/vulkan/kernels/product.c \
	backends/vulkan/kernels/rows.c \
	backends/vulkan/kernels/shader.c backends/vulkan/kernels/shader.h \
	backends/vulkan/kernels/spirv.c backends/vulkan/kernels/spirv.h \
	backends/vulkan/kernels/stages.c backends/vulkan/kernels/stages.h \
	backends/vulkan/kernels/tiling.c backends/vulkan/kernels/tiling.h \
	backends/vulkan/kernels/traits.h
backends_vulkan_libstages_la_CPPFLAGS = $(AM_CPPFLAGS) $(VULKAN_CFLAGS)
backends_vulkan_libstages_la_LIBADD = backends/kit/libkit.la

backend_LTLIBRARIES += tenon-vulkan.la
tenon_vulkan_la_SOURCES = \
	backends/vulkan/driver/adapter.c backends/vulkan/driver/adapter.h \
	backends/vulkan/driver/device.h \
	backends/vulkan/driver/launch.c \
	backends/vulkan/driver/loader.c backends/vulkan/driver/loader.h \
	backends/vulkan/driver/memory.c backends/vulkan/driver/memory.h \
	backends/vulkan/driver/pipelines.c backends/vulkan/driver/pipelines.h \
	backends/vulkan/plugin.c \
	backends/vulkan/driver/probe.c \
	backends/vulkan/driver/queue.c backends/vulkan/driver/queue.h \
	backends/vulkan/driver/timer.c backends/vulkan/driver/timer.h
tenon_vulkan_la_CPPFLAGS = $(AM_CPPFLAGS) $(VULKAN_CFLAGS)
tenon_vulkan_la_LDFLAGS = $(BACKEND_LDFLAGS) -Wl,--exclude-libs,ALL
tenon_vulkan_la_LIBADD = backends/vulkan/libstages.la $(VULKAN_LIBS)
endif
