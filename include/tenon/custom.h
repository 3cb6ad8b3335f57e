/* Ops that a program defines itself.
 *
 * Such an op is a composite like Tenon's own. A plugin can take any of its roles with a dispatch
 * row for TN_OP_CUSTOM that carries the op's name; other devices run its decompositions.
 *
 * An op never changes, and any thread may use it. Its rules are called while recording, compiling
 * and running, from the thread that does so and perhaps with a graph other than the user's. They
 * must be pure and use no value but the operands that they are given. */
#ifndef TENON_CUSTOM_H
#define TENON_CUSTOM_H

#include <tenon/graph.h>

TN_BEGIN_DECLARATIONS

typedef struct tn_custom_op tn_custom_op;
/* One use of an op, as its rules see it. Valid during the call. */
typedef struct tn_custom_use tn_custom_use;

/* `kind` is TN_ATTRIBUTE_INTS, TN_ATTRIBUTE_REAL or TN_ATTRIBUTE_TEXT, and picks the field that is
 * read. This struct never grows. */
typedef struct tn_custom_attribute {
    const char *name;
    tn_attribute_kind kind;
    const int64_t *ints;
    size_t count; /* of `ints` */
    double real;
    const char *text;
} tn_custom_attribute;

/* Calls tn_custom_add_result for each result, or tn_custom_refuse. It reads only the types of the
 * operands, whose extents may be symbolic, and records nothing. */
typedef void (*tn_custom_shape_rule)(tn_custom_use *use, const tn_value *operands, void *context);
/* Records the results of one role from its operands; tn_role lists both. */
typedef void (*tn_custom_rule)(const tn_custom_use *use, const tn_value *operands,
                               tn_value *out_results, void *context);

typedef struct tn_custom_op_definition {
    uint32_t size;
    const char *name; /* "NAMESPACE.NAME", of letters, digits, underscores and dots */
    size_t operand_count;
    const tn_custom_attribute *attributes; /* the name and kind of each; a use gives them all */
    size_t attribute_count;
    tn_custom_shape_rule shape;
    tn_custom_rule decompose; /* if NULL, the op runs only where a plugin has a kernel */

    /* The derivative. Each of `jvp` and `vjp` defaults to the other's transpose, or with neither to
     * the derivative of `decompose`. They may leave a result NULL for zeros. */
    tn_custom_rule jvp;
    tn_custom_rule vjp;
    tn_custom_shape_rule residuals; /* adds what `forward` gives after the results */
    tn_custom_rule forward;
    uint64_t constant_operands; /* bit i: operand i gets no gradient */

    void *context;
    void (*release)(void *context); /* optional; called when nothing uses the op any longer */
} tn_custom_op_definition;

/* Copies the definition. After a failure `release` has not been called. */
TN_EXPORT TN_MUST_USE tn_status tn_custom_op_new(const tn_custom_op_definition *definition,
                                                 tn_custom_op **out_op);
/* Graphs and programs that use the op keep it alive. */
TN_EXPORT void tn_custom_op_release(tn_custom_op *op);

/* Records the op. `result_count` is the number that its shape rule gives. */
TN_EXPORT void tn_custom_apply(tn_custom_op *op, const tn_value *operands, size_t operand_count,
                               const tn_custom_attribute *attributes, size_t attribute_count,
                               tn_value *out_results, size_t result_count);

/* ---- For rules ---- */

TN_EXPORT void tn_custom_add_result(tn_custom_use *use, tn_dtype dtype, const int64_t *shape,
                                    size_t rank);
/* Fails the graph with the op's name, its operands' types and this message. */
TN_EXPORT void tn_custom_refuse(const tn_custom_use *use, const char *format, ...) TN_PRINTF(2, 3);
/* The attribute of that name; zeroed if the op has none. */
TN_EXPORT tn_custom_attribute tn_custom_get_attribute(const tn_custom_use *use, const char *name);
/* In a role other than the primal: whether that operand is differentiated. */
TN_EXPORT bool tn_custom_is_wanted(const tn_custom_use *use, size_t operand);

TN_END_DECLARATIONS

#endif
