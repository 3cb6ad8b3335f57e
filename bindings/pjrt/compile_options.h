/* The two protocol buffers that the plugin must know: where to compile, and where it did. */
#ifndef TENON_BINDINGS_PJRT_COMPILE_OPTIONS_H
#define TENON_BINDINGS_PJRT_COMPILE_OPTIONS_H

#include <tenon/base.h>

typedef struct pjrt_placement {
    uint64_t replicas;
    uint64_t partitions;
    int64_t device; /* the first that is assigned, or 0 */
} pjrt_placement;

/* Reads XLA's CompileOptionsProto. */
tn_status pjrt_read_placement(const char *bytes, size_t size, pjrt_placement *out_placement);

enum { PJRT_ASSIGNMENT_BYTES = 16 };

/* Writes XLA's DeviceAssignmentProto for one device, and returns its size. */
size_t pjrt_write_assignment(int device, char out_bytes[PJRT_ASSIGNMENT_BYTES]);

#endif
