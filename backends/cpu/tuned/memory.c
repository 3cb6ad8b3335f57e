/* Buffers and workspaces. */
#include "backends/cpu/tuned/device.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { PAGE = 4096, HUGE_PAGE = 2 << 20, COLOURS = 16, COLOUR_BYTES = PAGE + 5 * CPU_CACHE_LINE };

tn_code cpu_out_of_memory(void) {
    return cpu_host->fail(TN_OUT_OF_MEMORY, "the host is out of memory");
}

/* A large buffer lies on huge pages. Each starts at a different distance into its first one, or
 * the operands of an elementwise kernel would all compete for the same cache sets. The address to
 * free is kept just before the buffer. */
tn_code cpu_allocate(tn_backend_device *device, uint64_t bytes, tn_buffer *out_buffer) {
    const bool large = bytes >= HUGE_PAGE;
    const size_t colour = large ? device->allocation_count++ % COLOURS : 0;
    const size_t lead = CPU_CACHE_LINE + colour * COLOUR_BYTES;
    void *block = NULL;
    if (bytes > PTRDIFF_MAX / 2 ||
        posix_memalign(&block, large ? HUGE_PAGE : CPU_CACHE_LINE, lead + bytes) != 0) {
        return cpu_host->fail(TN_OUT_OF_MEMORY, "cannot allocate %" PRIu64 " bytes", bytes);
    }
#ifdef MADV_HUGEPAGE
    if (large) {
        madvise(block, (lead + bytes) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    }
#endif
    void **buffer = (void **)((char *)block + lead);
    buffer[-1] = block;
    *out_buffer = buffer;
    return TN_OK;
}

void cpu_free(tn_backend_device *device, tn_buffer buffer) {
    (void)device;
    if (buffer) {
        free(((void **)buffer)[-1]);
    }
}

tn_code cpu_reserve_workspace(tn_backend_device *device, size_t bytes) {
    if (bytes <= device->workspace_bytes) {
        return TN_OK;
    }
    bytes = (size_t)cpu_round_up((int64_t)bytes, PAGE);
    tn_buffer larger = NULL;
    tn_code code = cpu_allocate(device, bytes * (size_t)device->threads, &larger);
    if (code != TN_OK) {
        return code;
    }
    /* Loops compute on the unused lanes of a block too. */
    memset(larger, 0, bytes * (size_t)device->threads);
    cpu_free(device, device->workspaces);
    device->workspaces = larger;
    device->workspace_bytes = bytes;
    return TN_OK;
}
