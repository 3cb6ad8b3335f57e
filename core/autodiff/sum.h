/* Adding up the cotangents of one value. Many are zeros but for a small part, so this avoids making
 * each at full size. */
#ifndef TENON_CORE_AUTODIFF_SUM_H
#define TENON_CORE_AUTODIFF_SUM_H

#include "core/graph/op.h"

/* Zeroed, it is empty. */
typedef struct tn_cotangent_sum {
    tn_value total;
    struct tn_padded_term *padded; /* terms that pad one axis with zeros, not yet in `total` */
} tn_cotangent_sum;

/* `term` is not NULL. */
void tn_cotangent_sum_add(tn_cotangent_sum *sum, tn_value term);
/* NULL if there was no term. */
tn_value tn_cotangent_sum_finish(tn_cotangent_sum *sum);

/* tn_tangent_add, where a scatter or an update of zeros is applied to the other term instead. */
tn_value tn_cotangent_add(tn_value a, tn_value b);

#endif
