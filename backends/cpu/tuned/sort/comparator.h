/* A SORT's comparator, asked about many pairs at once. It runs as a fusion, at vector speed. */
#ifndef TENON_CPU_SORT_COMPARATOR_H
#define TENON_CPU_SORT_COMPARATOR_H

#include "backends/cpu/tuned/sort/keys.h"

enum { CPU_MOST_SORT_OPERANDS = 32, CPU_MOST_PAIRS = 16384 };

/* It points into itself, so it must stay where it is. */
typedef struct cpu_comparator {
    const tn_call *sort;
    int64_t pairs;
    int32_t read_count;
    int32_t read_inputs[CPU_MOST_SORT_OPERANDS];
    int64_t bytes;           /* of memory that it needs */
    const uint8_t *verdicts; /* after asking, for each pair: whether the first comes before */

    int64_t strides[2];
    tn_view views[2 * CPU_MOST_SORT_OPERANDS + 1];
    const tn_view *view_list[2 * CPU_MOST_SORT_OPERANDS + 1];
    tn_attribute attributes[3];
    const tn_attribute *attribute_list[3];
    tn_call fusion;
    void *state;
} cpu_comparator;

/* Returns whether the device can run it. */
bool cpu_comparator_init(cpu_comparator *self, tn_backend_device *device, const tn_call *sort,
                         int64_t pairs);
tn_code cpu_comparator_prepare(cpu_comparator *self, tn_backend_device *device);
void cpu_comparator_release(cpu_comparator *self, tn_backend_device *device);

/* For each launch of the sort. `memory` is aligned to a cache line. */
void cpu_comparator_bind(cpu_comparator *self, char *memory);
/* Sets the pairs from `begin` to `end` to the elements that two lists of indices name. */
void cpu_comparator_fetch(const cpu_comparator *self, const uint32_t *firsts,
                          const uint32_t *seconds, int64_t begin, int64_t end);
tn_code cpu_comparator_ask(cpu_comparator *self, tn_backend_device *device);

#endif
