/* Devices and the tensors that live on them.
 *
 * Both are counted references: a tensor or a program keeps its device open. Any thread may use
 * them; work on one device runs in the order in which it was submitted. */
#ifndef TENON_DEVICE_H
#define TENON_DEVICE_H

#include <tenon/base.h>

TN_BEGIN_DECLARATIONS

typedef struct tn_device tn_device;
typedef struct tn_tensor tn_tensor;

/* Set `size` to the struct's size; a field left zero takes its environment variable or default. */
typedef struct tn_device_options {
    uint32_t size;
    int32_t threads;             /* TENON_THREADS */
    tn_switch deterministic;     /* TENON_DETERMINISTIC */
    tn_switch fallback;          /* TENON_FALLBACK */
    tn_switch verify;            /* TENON_VERIFY */
    const char *backend_path;    /* TENON_BACKEND_PATH */
    const char *cache_directory; /* TENON_CACHE_DIR */
    const char *trace_file;      /* TENON_TRACE */
} tn_device_options;

/* `name` is NAME, NAME:INDEX or NAME:UUID. NULL takes TENON_BACKEND, or else the best device. A
 * named backend that cannot be used is TN_UNAVAILABLE, with each path tried and why. */
TN_EXPORT TN_MUST_USE tn_status tn_device_open(const char *name, const tn_device_options *options,
                                               tn_device **out_device);
TN_EXPORT tn_device *tn_device_retain(tn_device *device);
TN_EXPORT void tn_device_release(tn_device *device);

/* Such as "cuda:0". Valid as long as the device, as is the description. */
TN_EXPORT const char *tn_device_name(const tn_device *device);
TN_EXPORT const tn_device_info *tn_device_describe(const tn_device *device);

/* Waits for all submitted work, and reports together the data errors that nothing else has. */
TN_EXPORT TN_MUST_USE tn_status tn_device_wait(tn_device *device);

typedef struct tn_device_stats {
    uint32_t size;
    uint64_t allocated_bytes;
    uint64_t peak_bytes;
    uint64_t programs_compiled; /* each size of a program with run-time extents counts */
    uint64_t kernels_compiled;  /* 0 on a backend that generates no code */
    uint64_t fallbacks;         /* launches that ran on the reference instead */
} tn_device_stats;

TN_EXPORT void tn_device_get_stats(tn_device *device, tn_device_stats *out_stats);

/* A device of a plugin, or a plugin that offers none. Valid during the visit. */
typedef struct tn_backend_listing {
    uint32_t size;
    int32_t index;
    const char *name;
    const char *path;
    const tn_device_info *info; /* NULL if unavailable */
    const char *reason;         /* why it is */
} tn_backend_listing;

typedef void (*tn_backend_visitor)(const tn_backend_listing *listing, void *context);

/* Loads every plugin on the search path and visits each of its devices. */
TN_EXPORT TN_MUST_USE tn_status tn_list_backends(const tn_device_options *options,
                                                 tn_backend_visitor visit, void *context);
/* Visits each device of the plugin that `device` is of, and loads no other. `path` is "". */
TN_EXPORT TN_MUST_USE tn_status tn_list_devices(const tn_device *device, tn_backend_visitor visit,
                                                void *context);

/* A dense, row-major tensor with a copy of `data`, or zeros for NULL. */
TN_EXPORT TN_MUST_USE tn_status tn_tensor_new(tn_device *device, tn_dtype dtype,
                                              const int64_t *shape, size_t rank, const void *data,
                                              tn_tensor **out_tensor);
TN_EXPORT tn_tensor *tn_tensor_retain(tn_tensor *tensor);
TN_EXPORT void tn_tensor_release(tn_tensor *tensor);

TN_EXPORT tn_device *tn_tensor_device(const tn_tensor *tensor);
TN_EXPORT tn_dtype tn_tensor_dtype(const tn_tensor *tensor);
TN_EXPORT size_t tn_tensor_rank(const tn_tensor *tensor);
TN_EXPORT const int64_t *tn_tensor_shape(const tn_tensor *tensor);
TN_EXPORT int64_t tn_tensor_count(const tn_tensor *tensor);
TN_EXPORT size_t tn_tensor_bytes(const tn_tensor *tensor);

/* `bytes` must be the tensor's size. Reading waits. It reports the data error of the run that wrote
 * the tensor, and any unreported one of the runs that this depended on. */
TN_EXPORT TN_MUST_USE tn_status tn_tensor_write(tn_tensor *tensor, const void *data, size_t bytes);
TN_EXPORT TN_MUST_USE tn_status tn_tensor_read(const tn_tensor *tensor, void *data, size_t bytes);
/* Reads a tensor of one element, of any type. */
TN_EXPORT TN_MUST_USE tn_status tn_tensor_item(const tn_tensor *tensor, double *out_value);

/* Marks a variable's tensor as an optimiser's state rather than a weight, for memory reports. */
TN_EXPORT void tn_tensor_mark_optimizer_state(tn_tensor *tensor);

TN_END_DECLARATIONS

#endif
