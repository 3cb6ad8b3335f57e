libcore_la_SOURCES += \
	core/compile/pipeline.c core/compile/pipeline.h \
	core/compile/batch/batch.c core/compile/batch/batch.h \
	core/compile/fuse/body.c core/compile/fuse/body.h \
	core/compile/fuse/convolutions.c \
	core/compile/fuse/epilogue.c \
	core/compile/fuse/fuse.h \
	core/compile/fuse/graph.c core/compile/fuse/graph.h \
	core/compile/fuse/group.c \
	core/compile/fuse/indirect.c \
	core/compile/fuse/nest.c core/compile/fuse/nest.h \
	core/compile/fuse/steps.c \
	core/compile/ir/call.c core/compile/ir/call.h \
	core/compile/ir/executable.c core/compile/ir/executable.h \
	core/compile/ir/layout.c core/compile/ir/layout.h \
	core/compile/ir/lowered.c core/compile/ir/lowered.h \
	core/compile/ir/plan.c core/compile/ir/plan.h \
	core/compile/ir/print_steps.c \
	core/compile/ir/subgraph.c core/compile/ir/subgraph.h \
	core/compile/ir/target.h \
	core/compile/lower/control.c \
	core/compile/lower/decompose.c \
	core/compile/lower/dispatch.c \
	core/compile/lower/effects.c \
	core/compile/lower/equality.c \
	core/compile/lower/interleave.c \
	core/compile/lower/fixed_updates.c \
	core/compile/lower/induction.c core/compile/lower/induction.h \
	core/compile/lower/loops.c \
	core/compile/lower/lower.c core/compile/lower/lower.h \
	core/compile/lower/lowering.h \
	core/compile/lower/old_reads.c \
	core/compile/lower/rotation.c \
	core/compile/lower/memo.h \
	core/compile/lower/short_axes.c \
	core/compile/lower/simplify.c \
	core/compile/lower/sparse_sums.c \
	core/compile/lower/views.c \
	core/compile/lower/windows.c \
	core/compile/memory/bodies.c \
	core/compile/memory/memory.h \
	core/compile/memory/place.c \
	core/compile/prepare/prepare.c core/compile/prepare/prepare.h \
	core/compile/prepare/segments.c \
	core/compile/rewrite/argmax.c \
	core/compile/rewrite/associative_scan.c \
	core/compile/rewrite/attention.c core/compile/rewrite/attention.h \
	core/compile/rewrite/attention_scores.c core/compile/rewrite/attention_uses.c \
	core/compile/rewrite/channels_last.c \
	core/compile/rewrite/copy.c core/compile/rewrite/copy.h \
	core/compile/rewrite/dilation.c \
	core/compile/rewrite/fold.c \
	core/compile/rewrite/frame.c core/compile/rewrite/frame.h \
	core/compile/rewrite/hoist.c \
	core/compile/rewrite/invariant.c core/compile/rewrite/invariant.h \
	core/compile/rewrite/logistic.c \
	core/compile/rewrite/ordering.c core/compile/rewrite/ordering.h \
	core/compile/rewrite/key_sort.c \
	core/compile/rewrite/partial_sort.c \
	core/compile/rewrite/softmax_terms.c core/compile/rewrite/softmax_terms.h \
	core/compile/rewrite/triangle.c core/compile/rewrite/triangle.h \
	core/compile/rewrite/sort_keys.c core/compile/rewrite/sort_keys.h \
	core/compile/rewrite/pattern.h \
	core/compile/rewrite/patterns.c \
	core/compile/rewrite/rewrite.c core/compile/rewrite/rewrite.h \
	core/compile/rewrite/scattered_sums.c \
	core/compile/schedule/in_place.c \
	core/compile/schedule/order.c \
	core/compile/schedule/schedule.h \
	core/compile/schedule/swaps.c
