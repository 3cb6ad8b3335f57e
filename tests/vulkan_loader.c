/* A Vulkan loader that passes everything to the system's, but for the fault that TEST_VULKAN_FAULT
 * names at the time of a call. */
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <tenon/backend.h>
#include <vulkan/vulkan.h>

static PFN_vkVoidFunction real_enumerate;
static PFN_vkVoidFunction real_features;
static PFN_vkVoidFunction real_allocate;
static PFN_vkVoidFunction real_submit;

static bool has_fault(const char *name) {
    const char *fault = getenv("TEST_VULKAN_FAULT");
    return fault && strcmp(fault, name) == 0;
}

static VKAPI_ATTR VkResult VKAPI_CALL enumerate(VkInstance instance, uint32_t *count,
                                                VkPhysicalDevice *devices) {
    if (has_fault("no-device")) {
        *count = 0;
        return VK_SUCCESS;
    }
    return ((PFN_vkEnumeratePhysicalDevices)real_enumerate)(instance, count, devices);
}

static VKAPI_ATTR void VKAPI_CALL features(VkPhysicalDevice device,
                                           VkPhysicalDeviceFeatures2 *out_features) {
    ((PFN_vkGetPhysicalDeviceFeatures2)real_features)(device, out_features);
    out_features->features.shaderInt64 &= !has_fault("no-int64");
}

static VKAPI_ATTR VkResult VKAPI_CALL allocate(VkDevice device, const VkMemoryAllocateInfo *info,
                                               const VkAllocationCallbacks *callbacks,
                                               VkDeviceMemory *out_memory) {
    if (has_fault("full")) {
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    }
    return ((PFN_vkAllocateMemory)real_allocate)(device, info, callbacks, out_memory);
}

static VKAPI_ATTR VkResult VKAPI_CALL submit(VkQueue queue, uint32_t count,
                                             const VkSubmitInfo *infos, VkFence fence) {
    if (has_fault("lost")) {
        return VK_ERROR_DEVICE_LOST;
    }
    return ((PFN_vkQueueSubmit)real_submit)(queue, count, infos, fence);
}

static const struct {
    const char *name;
    PFN_vkVoidFunction *real;
    PFN_vkVoidFunction replacement;
} replaced[] = {
    {"vkEnumeratePhysicalDevices", &real_enumerate, (PFN_vkVoidFunction)enumerate},
    {"vkGetPhysicalDeviceFeatures2", &real_features, (PFN_vkVoidFunction)features},
    {"vkAllocateMemory", &real_allocate, (PFN_vkVoidFunction)allocate},
    {"vkQueueSubmit", &real_submit, (PFN_vkVoidFunction)submit},
};

TN_EXPORT PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name);

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name) {
    void *loader = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!loader) {
        return NULL;
    }
    PFN_vkGetInstanceProcAddr find;
    *(void **)&find = dlsym(loader, "vkGetInstanceProcAddr");
    PFN_vkVoidFunction found = find(instance, name);
    for (size_t i = 0; i < sizeof(replaced) / sizeof(replaced[0]); i++) {
        if (found && strcmp(name, replaced[i].name) == 0) {
            *replaced[i].real = found;
            return replaced[i].replacement;
        }
    }
    return found;
}
