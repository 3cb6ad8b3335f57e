# Helpers for plugins that generate kernels.
noinst_LTLIBRARIES += backends/kit/libkit.la
backends_kit_libkit_la_SOURCES = \
	backends/kit/attention.c backends/kit/attention.h \
	backends/kit/batch.c backends/kit/batch.h \
	backends/kit/cache.c backends/kit/cache.h \
	backends/kit/convolution.c backends/kit/convolution.h \
	backends/kit/convolution/direct.c backends/kit/convolution/kernels.h \
	backends/kit/convolution/mending.c backends/kit/convolution/problem.c \
	backends/kit/convolution/epilogue.c backends/kit/convolution/tiled.c \
	backends/kit/emit.c backends/kit/emit_access.c backends/kit/emit_lanes.c \
	backends/kit/emit_scatter.c \
	backends/kit/emit_value.c backends/kit/emitter.h \
	backends/kit/expression.c backends/kit/expression.h \
	backends/kit/features.h \
	backends/kit/generator.c backends/kit/generator.h \
	backends/kit/hazards.c backends/kit/hazards.h \
	backends/kit/inspection.c backends/kit/inspection.h \
	backends/kit/nest.c backends/kit/nest.h \
	backends/kit/pool.c backends/kit/pool.h \
	backends/kit/schedule.c backends/kit/schedule.h \
	backends/kit/template.c backends/kit/template.h \
	backends/kit/sort/entries.c backends/kit/sort/keys.c backends/kit/sort/merge.c \
	backends/kit/sort/problem.h backends/kit/sort/radix.c \
	backends/kit/sort/sort.c backends/kit/sort/sort.h \
	backends/kit/writer.c backends/kit/writer.h

# For each file listed here, FILE.inc holds its bytes and a zero, to initialise a char array.
EMBEDDED = backends/kit/inspection.cu backends/kit/prelude.cu
EMBEDDED += backends/kit/attention.cu backends/kit/careful.cu
KIT_TEMPLATES = backends/kit/template.cu backends/kit/convolution/direct.cu \
	backends/kit/convolution/engine.cu backends/kit/convolution/mending.cu \
	backends/kit/convolution/tiled.cu
EMBEDDED += $(KIT_TEMPLATES)
KIT_SORT_KERNELS = backends/kit/sort/elements.cu backends/kit/sort/merge.cu backends/kit/sort/radix.cu
EMBEDDED += $(KIT_SORT_KERNELS)
EMBEDDED_OUTPUTS = $(EMBEDDED:=.inc)
EXTRA_DIST += $(EMBEDDED)
BUILT_SOURCES += $(EMBEDDED_OUTPUTS)
CLEANFILES += $(EMBEDDED_OUTPUTS)

$(EMBEDDED_OUTPUTS): %.inc: %
	$(AM_V_GEN)$(MKDIR_P) $(@D) && \
	{ od -An -v -td1 $< | sed 's/[0-9][0-9]*/&,/g' && echo 0; } > $@.tmp && mv $@.tmp $@

# BUILT_SOURCES serves only `all` and `check`, not a target that is asked for by name.
$(backends_kit_libkit_la_OBJECTS): backends/kit/attention.cu.inc backends/kit/careful.cu.inc
$(backends_kit_libkit_la_OBJECTS): backends/kit/inspection.cu.inc backends/kit/prelude.cu.inc
$(backends_kit_libkit_la_OBJECTS): $(KIT_TEMPLATES:=.inc)
$(backends_kit_libkit_la_OBJECTS): $(KIT_SORT_KERNELS:=.inc)
