/* The text of scalar operations.
 *
 * f32 and f64 are held as float and double. Every other type is held in a uint or a u64: signed
 * integers extended by their sign, f16 as its bits, and bf16 as the bits of the equal f32. So
 * moving a value never changes it, and integer overflow is defined. */
#ifndef TENON_BACKENDS_KIT_EXPRESSION_H
#define TENON_BACKENDS_KIT_EXPRESSION_H

#include "backends/kit/generator.h"
#include "backends/kit/writer.h"

const char *tn_held_type(tn_dtype dtype);
/* Between a held value and the element's bits, zero-extended to a uint or a u64. */
tn_phrase tn_from_bits(tn_dtype dtype, const char *bits);
tn_phrase tn_to_bits(tn_dtype dtype, const char *value);
tn_phrase tn_literal(tn_dtype dtype, uint64_t bits);

/* `from` is the type of the op's last operand. */
bool tn_expression_exists(const tn_dialect *dialect, tn_op op, tn_dtype from, tn_dtype to);
/* The same for a node of a body, which may also be a PARAMETER or a CONSTANT. */
bool tn_expression_exists_for(const tn_dialect *dialect, const tn_body *body,
                              const tn_body_node *node);
tn_phrase tn_expression(tn_op op, tn_dtype from, tn_dtype to, int64_t immediate,
                        const char *const operands[3]);

/* The elementwise op of a reducer, or 0; and the bits of its identity. */
tn_op tn_combiner_op(tn_combiner combiner);
uint64_t tn_combiner_identity(tn_combiner combiner, tn_dtype dtype);

#endif
