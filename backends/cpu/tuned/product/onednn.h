/* Large products through oneDNN, version 2 or 3. */
#ifndef TENON_CPU_PRODUCT_ONEDNN_H
#define TENON_CPU_PRODUCT_ONEDNN_H

#include "backends/cpu/tuned/product/multiply.h"

typedef struct cpu_onednn_product cpu_onednn_product;

/* For products with these extents, types and strides, or NULL if oneDNN has no fast code for them.
 * With `accumulates` the product is added to what c holds; the addend is not looked at. */
cpu_onednn_product *cpu_onednn_prepare(tn_backend_device *device, const cpu_product *product,
                                       bool accumulates, uint64_t *out_scratch_bytes);
/* Whether the calling thread can have all the threads that the product was prepared for. Only then
 * may it multiply. */
bool cpu_onednn_has_team(const cpu_onednn_product *prepared);
tn_code cpu_onednn_multiply(tn_backend_device *device, cpu_onednn_product *prepared,
                            const cpu_product *product, char *scratch);
void cpu_onednn_release(cpu_onednn_product *prepared);

#endif
