pkginclude_HEADERS += include/tenon/control.h include/tenon/custom.h include/tenon/flow.h
libcore_la_SOURCES += core/ops/bodies.c core/ops/bodies.h core/ops/control.h \
	core/ops/while.c core/ops/scan.c core/ops/scan.h core/ops/scan_derivative.c core/ops/case.c \
	core/ops/checkpoint.c core/ops/custom_derivative.c core/ops/custom.c \
	core/ops/extents.c core/ops/flow.c
pkginclude_HEADERS += include/tenon/indexing.h
libcore_la_SOURCES += core/ops/combining.c core/ops/combining.h core/ops/convolution.c \
	core/ops/gather.c core/ops/map.c core/ops/places.c core/ops/places.h \
	core/ops/reduce_window.c core/ops/scatter.c core/ops/scatter_rows.c core/ops/scatter_rows.h \
	core/ops/sort.c core/ops/window.c core/ops/window.h core/ops/window_lowering.c
pkginclude_HEADERS += include/tenon/ops.h
libcore_la_SOURCES += core/ops/rules.h core/ops/table.c core/ops/table.h
libcore_la_SOURCES += core/ops/rules.c core/ops/combiner.c core/ops/lift.c \
	core/ops/elementwise.c core/ops/elementwise.h core/ops/elementwise_calls.c \
	core/ops/arithmetic.c core/ops/functions.c core/ops/special.c \
	core/ops/bits.c core/ops/bits.h core/ops/conversion.c \
	core/ops/shape.c core/ops/shape_calls.c core/ops/slice.c \
	core/ops/reduce.c core/ops/reduce_calls.c \
	core/ops/dot.c core/ops/dot.h core/ops/product.c core/ops/einsum.c
libcore_la_SOURCES += core/ops/composite.c core/ops/composite.h \
	core/ops/activation.c core/ops/norm.c core/ops/rotary.c core/ops/random.c \
	core/ops/attention.c core/ops/attention.h core/ops/attention_roles.c \
	core/ops/loss.h core/ops/cross_entropy.c core/ops/lm_loss.c \
	core/ops/chunked.c core/ops/chunked.h core/ops/collective.c core/ops/collective.h
