/* Making stages from kernels that are written by hand over the dialect. */
#ifndef TENON_BACKENDS_KIT_BUILDER_H
#define TENON_BACKENDS_KIT_BUILDER_H

#include "backends/kit/generator.h"
#include "backends/kit/writer.h"

enum { TN_BUILDER_MOST_ARGUMENTS = 128 };

/* Starts zeroed but for the dialect. After a failed allocation it ignores what it is given. */
typedef struct tn_builder {
    const tn_dialect *dialect;
    tn_generated generated;
    bool failed;
    /* Of the next stage. */
    tn_writer text;
    bool uses_f64;
    int32_t argument_count;
    tn_argument arguments[TN_BUILDER_MOST_ARGUMENTS];
} tn_builder;

static inline tn_argument tn_operand_argument(int32_t index) {
    return (tn_argument){TN_ARGUMENT_OPERAND, index, 0};
}

static inline tn_argument tn_result_argument(int32_t index) {
    return (tn_argument){TN_ARGUMENT_RESULT, index, 0};
}

/* That much more scratch memory. */
tn_argument tn_builder_scratch(tn_builder *builder, int64_t bytes);

/* Each of these defines a macro. A constant is a uint in the text, so a new value is a new kernel.
 * A number is a uint, and an argument a u64, that come at launch. Only KERNEL's own body, and not a
 * function, can read those two. */
void tn_builder_constant(tn_builder *builder, const char *name, int64_t value);
void tn_builder_number(tn_builder *builder, const char *name, int64_t value);
void tn_builder_argument(tn_builder *builder, const char *name, tn_argument argument);

/* Ends the stage with `kernel`, in which GROUP_NUMBER counts the workgroups. There may be up to
 * 2^32 of them: what passes the device's limit goes to further launches. */
void tn_builder_launch(tn_builder *builder, const char *kernel, const char *schedule,
                       uint32_t workgroup_size, int64_t workgroups);

/* Hands the stages over. Returns false, with nothing to free, if memory ran out. */
bool tn_builder_finish(tn_builder *builder, tn_generated *out_generated);

#endif
