/* An open device. */
#ifndef TENON_BACKENDS_VULKAN_DEVICE_H
#define TENON_BACKENDS_VULKAN_DEVICE_H

#include "backends/vulkan/driver/pipelines.h"
#include "backends/vulkan/driver/timer.h"
#include "backends/vulkan/kernels/shader.h"

struct tn_backend_device {
    tn_vk_adapter adapter;
    VkDevice handle;
    tn_vk_heap heap;
    tn_vk_queue *queue;
    tn_vk_pipelines pipelines;
    tn_vk_timer timer;
    tn_vk_language language;
};

/* Runs a kernel that shows how the device rounds, and how it lays out cooperative matrices, and
 * notes that in the traits. */
tn_code tn_vk_probe(tn_backend_device *device, tn_vk_traits *found);

/* One dispatch row serves the core set and fusions, and one each role of attention. */
extern const tn_kernel tn_vk_kernel;
extern const tn_kernel tn_vk_indexed_fusion;
extern const tn_kernel tn_vk_convolution;
extern const tn_kernel tn_vk_convolution_fusion;
extern const tn_kernel tn_vk_fusion_batch;
extern const tn_kernel tn_vk_scatter_fusion;
extern const tn_kernel tn_vk_key_sort;
extern const tn_kernel tn_vk_sort;
extern const tn_kernel tn_vk_attention;
extern const tn_kernel tn_vk_attention_forward;
extern const tn_kernel tn_vk_attention_vjp;
extern const tn_kernel tn_vk_biased_attention;
extern const tn_kernel tn_vk_biased_attention_forward;
extern const tn_kernel tn_vk_biased_attention_vjp;
const char *tn_vk_kernel_source(tn_backend_device *device, const tn_call *call, void *state);

#endif
