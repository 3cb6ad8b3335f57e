pkginclude_HEADERS += include/tenon/dlpack.h include/tenon/io.h include/tenon/store.h
libcore_la_SOURCES += \
	core/io/dlpack.h core/io/dlpack_export.c core/io/dlpack_import.c \
	core/io/elements.c core/io/elements.h \
	core/io/file.c core/io/file.h \
	core/io/formats.c core/io/formats.h \
	core/io/load.c \
	core/io/npy.c \
	core/io/safetensors.c core/io/safetensors.h \
	core/io/save.c
libcore_la_SOURCES += \
	core/io/stablehlo/bytecode/attributes.c \
	core/io/stablehlo/bytecode/container.c \
	core/io/stablehlo/bytecode/cursor.c \
	core/io/stablehlo/bytecode/decoder.h \
	core/io/stablehlo/bytecode/module.c core/io/stablehlo/bytecode/module.h \
	core/io/stablehlo/bytecode/types.c \
	core/io/stablehlo/bytecode/vhlo.c \
	core/io/stablehlo/export/equivalents.c \
	core/io/stablehlo/export/write.c \
	core/io/stablehlo/export/write_attributes.c \
	core/io/stablehlo/export/writer.h \
	core/io/stablehlo/import/arithmetic.c \
	core/io/stablehlo/import/attributes.c \
	core/io/stablehlo/import/check.c core/io/stablehlo/import/check.h \
	core/io/stablehlo/import/chlo.c \
	core/io/stablehlo/import/custom_call.c \
	core/io/stablehlo/import/derived.c \
	core/io/stablehlo/import/dynamic.c \
	core/io/stablehlo/import/extent.c \
	core/io/stablehlo/import/ops.c \
	core/io/stablehlo/import/precision.c \
	core/io/stablehlo/import/placement.c \
	core/io/stablehlo/import/ragged.c \
	core/io/stablehlo/import/random.c \
	core/io/stablehlo/import/record.c core/io/stablehlo/import/record.h \
	core/io/stablehlo/import/scan.c \
	core/io/stablehlo/import/scatter_windows.c \
	core/io/stablehlo/import/selection.c \
	core/io/stablehlo/import/shape_values.c \
	core/io/stablehlo/import/wiring.c \
	core/io/stablehlo/module.c \
	core/io/stablehlo/text/dense.c \
	core/io/stablehlo/text/literal.c \
	core/io/stablehlo/text/module.c core/io/stablehlo/text/module.h \
	core/io/stablehlo/text/parser.c core/io/stablehlo/text/parser.h \
	core/io/stablehlo/text/pretty.c \
	core/io/stablehlo/text/resource.c \
	core/io/stablehlo/text/scanner.c core/io/stablehlo/text/scanner.h \
	core/io/stablehlo/text/type.c \
	core/io/stablehlo/tree/builder.c core/io/stablehlo/tree/builder.h \
	core/io/stablehlo/tree/functions.c \
	core/io/stablehlo/tree/syntax.c core/io/stablehlo/tree/syntax.h \
	core/io/stablehlo/tree/tuples.c
