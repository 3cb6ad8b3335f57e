/* The template as other versions of the ABI would build it. ODDITY names the difference; the
 * template's own entry is compiled as `template_entry`. */
#include <tenon/backend.h>

enum { SHORTER, LONGER, TOO_SHORT, NEWER, DECLINING };
enum { MOST_KERNELS = 16 };

#ifndef ODDITY
#define ODDITY SHORTER
#endif

const tn_backend *template_entry(const tn_host *host);

static struct {
    tn_backend known;
    unsigned char later[64];
} backend;

static struct {
    tn_kernel known;
    unsigned char later[64];
} kernels[MOST_KERNELS];

static const tn_kernel *rows[MOST_KERNELS];

/* Whatever the host must not use is garbage, so that using it crashes. */
static void copy_with_size(void *target, size_t room, const void *source, size_t known,
                           uint32_t size) {
    memset(target, 0xa5, room);
    memcpy(target, source, size < known ? size : known);
    memcpy(target, &size, sizeof size);
}

const tn_backend *tenon_backend_entry(const tn_host *host) {
    static const uint32_t sizes[] = {
        [SHORTER] = offsetof(tn_backend, extension),
        [LONGER] = sizeof backend,
        [TOO_SHORT] = offsetof(tn_backend, wait),
        [NEWER] = sizeof backend,
        [DECLINING] = sizeof backend,
    };
    int oddity = ODDITY;
    if (oddity == DECLINING) {
        host->fail(TN_UNAVAILABLE, "its driver is too old");
        return NULL;
    }
    const tn_backend *plain = template_entry(host);
    copy_with_size(&backend, sizeof backend, plain, sizeof *plain, sizes[oddity]);
    for (int32_t i = 0; i < plain->kernel_count; i++) {
        copy_with_size(&kernels[i], sizeof kernels[i], plain->kernels[i], sizeof(tn_kernel),
                       oddity == SHORTER ? offsetof(tn_kernel, release) : sizeof kernels[i]);
        rows[i] = &kernels[i].known;
    }
    backend.known.kernels = rows;
    backend.known.abi_major += oddity == NEWER;
    backend.known.abi_minor += oddity == LONGER ? 7 : 0;
    return &backend.known;
}
