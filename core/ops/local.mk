pkginclude_HEADERS += include/tenon/control.h include/tenon/custom.h include/tenon/flow.h \
	include/tenon/host.h include/tenon/indexing.h include/tenon/ops.h
libcore_la_SOURCES += \
	core/ops/arguments.c core/ops/arguments.h \
	core/ops/combiner.c core/ops/combiner.h \
	core/ops/combining.c core/ops/combining.h \
	core/ops/composite.c core/ops/composite.h \
	core/ops/dims.c core/ops/dims.h \
	core/ops/lift.c \
	core/ops/rules.c core/ops/rules.h \
	core/ops/samples.c core/ops/samples.h \
	core/ops/table.c core/ops/table.h \
	core/ops/control/bodies.c core/ops/control/bodies.h \
	core/ops/control/case.c \
	core/ops/control/checkpoint.c \
	core/ops/control/collective.c core/ops/control/collective.h \
	core/ops/control/control.h \
	core/ops/control/custom.c \
	core/ops/control/custom_derivative.c \
	core/ops/control/host_call.c core/ops/control/host_call.h \
	core/ops/control/map.c \
	core/ops/control/scan.c core/ops/control/scan.h \
	core/ops/control/scan_derivative.c \
	core/ops/control/while.c \
	core/ops/elementwise/arithmetic.c \
	core/ops/elementwise/bits.c core/ops/elementwise/bits.h \
	core/ops/elementwise/calls.c \
	core/ops/elementwise/conversion.c \
	core/ops/elementwise/elementwise.c core/ops/elementwise/elementwise.h \
	core/ops/elementwise/exponents.c core/ops/elementwise/exponents.h \
	core/ops/elementwise/functions.c \
	core/ops/elementwise/special.c \
	core/ops/indexing/gather.c \
	core/ops/indexing/row_numbers.c core/ops/indexing/row_numbers.h \
	core/ops/indexing/scatter.c \
	core/ops/indexing/scatter_body.c core/ops/indexing/scatter_body.h \
	core/ops/indexing/scatter_rows.c core/ops/indexing/scatter_rows.h \
	core/ops/indexing/key_sort.c core/ops/indexing/key_sort.h \
	core/ops/indexing/sort.c core/ops/indexing/sort.h \
	core/ops/indexing/top_k.c core/ops/indexing/top_k.h \
	core/ops/linalg/convolution.c core/ops/linalg/convolution.h \
	core/ops/linalg/convolution_patches.c \
	core/ops/linalg/convolution_phases.c \
	core/ops/linalg/dot.c core/ops/linalg/dot.h \
	core/ops/linalg/einsum.c \
	core/ops/linalg/product.c \
	core/ops/nn/activation.c \
	core/ops/nn/attention.c core/ops/nn/attention.h \
	core/ops/nn/attention_products.c core/ops/nn/attention_products.h \
	core/ops/nn/attention_roles.c \
	core/ops/nn/chunked.c core/ops/nn/chunked.h \
	core/ops/nn/cross_entropy.c \
	core/ops/nn/flow.c \
	core/ops/nn/lm_loss.c \
	core/ops/nn/loss.c core/ops/nn/loss.h \
	core/ops/nn/norm.c \
	core/ops/nn/random.c core/ops/nn/random.h \
	core/ops/nn/rotary.c \
	core/ops/reduce/calls.c \
	core/ops/reduce/extremes.c core/ops/reduce/extremes.h \
	core/ops/reduce/reduce.c \
	core/ops/reduce/reduce_window.c \
	core/ops/reduce/scan_axis.c core/ops/reduce/scan_axis.h \
	core/ops/reduce/window.c core/ops/reduce/window.h \
	core/ops/reduce/window_lowering.c \
	core/ops/reduce/window_tiles.c core/ops/reduce/window_tiles.h \
	core/ops/shape/calls.c \
	core/ops/shape/extents.c \
	core/ops/shape/shape.c \
	core/ops/shape/slice.c
