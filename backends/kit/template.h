/* Stages from kernels that are written by hand, in the subset that generator.h describes. A
 * template is a text that expects some macros. The functions here define those for the next stage,
 * and then add it. */
#ifndef TENON_BACKENDS_KIT_TEMPLATE_H
#define TENON_BACKENDS_KIT_TEMPLATE_H

#include "backends/kit/generator.h"
#include "backends/kit/writer.h"

enum { TN_TEMPLATE_MOST_ARGUMENTS = 128 };

/* After a failed allocation it ignores what it is given. */
typedef struct tn_template {
    const tn_dialect *dialect;
    bool extents_vary;
    bool failed;
    tn_generated generated;
    tn_writer definitions;
    bool uses_f64;
    int32_t argument_count;
    tn_argument arguments[TN_TEMPLATE_MOST_ARGUMENTS];
} tn_template;

/* Where a tensor's element 0 lies. */
typedef struct tn_region {
    tn_argument start;
    tn_dtype dtype;
    uint32_t alignment;
} tn_region;

tn_template tn_template_begin(const tn_dialect *dialect, const tn_call *call);
/* Returns false, with nothing to free, if memory has run out. */
bool tn_template_end(tn_template *self, tn_generated *out_generated);

/* Of the call's operand, or for -1 of its first result. */
tn_region tn_region_of(const tn_call *call, int32_t operand);
tn_region tn_region_after(tn_region region, int64_t elements);
tn_region tn_template_scratch(tn_template *self, tn_dtype dtype, int64_t count);

/* Both define an int. The second is an argument where extents vary, so only KERNEL can use it. */
void tn_template_constant(tn_template *self, const char *name, int64_t value);
void tn_template_number(tn_template *self, const char *name, int64_t value);

/* A uint in the text; and a uint and a u64 that always come at launch, and so share a kernel. */
void tn_template_unsigned(tn_template *self, const char *name, int64_t value);
void tn_template_word(tn_template *self, const char *name, int64_t value);
void tn_template_argument(tn_template *self, const char *name, tn_argument argument);

/* Whether `width` neighbours along `axis` can move as one, from every multiple of `width` on. */
bool tn_region_has_vectors(tn_region region, const int64_t *strides, int32_t rank, int32_t axis,
                           int32_t width);

/* For a region of f16, bf16 or f32, and vectors of `width` elements that lie `spacing` apart,
 * defines these. Unless `is_whole`, which moves a vector at once, it has 4 elements at most.
 *
 *   NAME_fetch(place)                 the vector at that element, as a uvec4; 0 bits are zeros
 *   NAME_fetch_at(address)            the same at NAME_address(place) + NAME_bytes(count), which
 *                                     costs no instruction for a constant count
 *   NAME_element(vector, e)           a float
 *   NAME_store(place, floats, first)  a statement that rounds and stores part of an array */
void tn_template_vectors(tn_template *self, const char *name, tn_region region, int32_t width,
                         int64_t spacing, bool is_whole);

/* The text follows template.cu. It must loop, as fewer workgroups than these may be launched. */
void tn_template_add_stage(tn_template *self, const char *text, const char *schedule,
                           uint32_t workgroup_size, int64_t workgroups);

/* The same for a text that does not loop. GROUP_NUMBER counts its workgroups, up to 2^32, and those
 * past the device's limit go to further stages. */
void tn_template_add_launches(tn_template *self, const char *text, const char *schedule,
                              uint32_t workgroup_size, int64_t workgroups);

typedef struct tn_template_copy {
    int32_t rank;
    const int64_t *shape;
    tn_region source;
    const int64_t *source_strides;
    tn_region target;
    const int64_t *target_strides;
    bool sums; /* over the last axis, on which the target's stride is 0 */
} tn_template_copy;

/* Adds the generator's stages for a copy, which converts to the target's type. */
void tn_template_add_copy(tn_template *self, const tn_template_copy *copy);

#endif
