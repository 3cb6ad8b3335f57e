/* What a program is compiled for. */
#ifndef TENON_CORE_COMPILE_IR_TARGET_H
#define TENON_CORE_COMPILE_IR_TARGET_H

#include "core/compile/ir/subgraph.h"
#include "core/device/device.h"

typedef struct tn_target {
    tn_device *device;
    bool allows_fallback;
    bool fuses;           /* several ops into one kernel */
    bool keeps_attention; /* as the primitives that it is written in */
    bool replays;
    uint32_t call_flags;
    /* Runs a subgraph that has no input or variable on the device, and fills a buffer for each
     * output. NULL leaves constants unfolded. */
    tn_status (*evaluate)(const struct tn_target *target, const tn_subgraph *constants,
                          void *const *out_elements);
} tn_target;

/* False for a device that wants the graph as it was recorded. */
static inline bool tn_target_simplifies(const tn_target *target) {
    return !(target->device->info.flags & TN_DEVICE_AS_RECORDED);
}

/* Whether the plugin has a kernel for TN_OP_FUSION or TN_OP_INDEXED_FUSION, as `op` says. */
static inline bool tn_target_lists_fusion(const tn_target *target, tn_op op) {
    return tn_target_simplifies(target) && tn_device_lists_op(target->device, op, TN_ROLE_PRIMAL);
}

/* Whether one kernel may reduce each row and then read it again. Such a row runs on one processor,
 * so there must be enough rows, or short ones. */
static inline bool tn_may_read_rows_again(int64_t rows, int64_t length) {
    enum { ENOUGH_ROWS = 32, SHORT_ROW = 1 << 14 };
    return length <= SHORT_ROW || rows >= ENOUGH_ROWS;
}

#endif
