/* The passes `rewrite`, `layout` and `fold`, each from a recorded subgraph to another.
 *
 * If a pass changes anything, it replaces `*source` by a subgraph of a new graph, which the caller
 * frees, also after a failure. That graph points into the old one. */
#ifndef TENON_CORE_COMPILE_REWRITE_REWRITE_H
#define TENON_CORE_COMPILE_REWRITE_REWRITE_H

#include "core/compile/ir/target.h"

/* Applies the table of patterns in patterns.c. */
tn_status tn_rewrite(const tn_target *target, tn_subgraph *source, tn_graph **out_graph);
/* Keeps the pictures between convolutions with their channels last, if the plugin has a kernel. */
tn_status tn_put_channels_last(const tn_target *target, tn_subgraph *source, tn_graph **out_graph);
/* Has the device compute, now, what depends on no input or variable, and makes it constants,
 * whose elements lie in the arena. */
tn_status tn_fold_constants(const tn_target *target, tn_subgraph *source, tn_arena *arena,
                            tn_graph **out_graph);

#endif
