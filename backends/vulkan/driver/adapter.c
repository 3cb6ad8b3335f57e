#include "backends/vulkan/driver/adapter.h"

#include "backends/vulkan/kernels/shader.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_DEVICES = 64, LEAST_WORKGROUP = 256, USUAL_SUBMISSION_MS = 250, NVIDIA = 0x10de };

/* Both the headers and the compiler must know these. */
#if defined(VK_KHR_cooperative_matrix) && TN_VK_COMPILES_COOPERATIVE
#define WITH_COOPERATIVE 1
#endif
#if defined(WITH_COOPERATIVE) && defined(VK_KHR_shader_bfloat16) && TN_VK_COMPILES_BF16
#define WITH_BF16 1
#endif

/* The same chain asks a device what it has and tells it what to enable. */
typedef struct feature_chain {
    VkPhysicalDeviceFeatures2 base;
    VkPhysicalDeviceVulkan11Features v11;
    VkPhysicalDeviceVulkan12Features v12;
    VkPhysicalDeviceSubgroupSizeControlFeaturesEXT size_control;
    VkPhysicalDeviceShaderAtomicFloatFeaturesEXT atomics;
#ifdef WITH_COOPERATIVE
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR cooperative;
#endif
#ifdef WITH_BF16
    VkPhysicalDeviceShaderBfloat16FeaturesKHR bf16;
#endif
    const char *extensions[4];
    uint32_t extension_count;
} feature_chain;

typedef struct property_chain {
    VkPhysicalDeviceProperties2 base;
    VkPhysicalDeviceVulkan11Properties v11;
    VkPhysicalDeviceVulkan12Properties v12;
    VkPhysicalDeviceSubgroupSizeControlPropertiesEXT size_control;
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia;
    VkPhysicalDeviceShaderCorePropertiesAMD amd;
} property_chain;

typedef struct extension_list {
    VkExtensionProperties *items;
    uint32_t count;
} extension_list;

static bool has_extension(const extension_list *list, const char *name) {
    for (uint32_t i = 0; i < list->count; i++) {
        if (strcmp(list->items[i].extensionName, name) == 0) {
            return true;
        }
    }
    return false;
}

static void chain(void *head, void *link, VkStructureType type) {
    VkBaseOutStructure start = {.sType = type};
    char *next = (char *)head + offsetof(VkBaseOutStructure, pNext);
    memcpy(&start.pNext, next, sizeof(void *));
    memcpy(link, &start, sizeof(start));
    memcpy(next, &link, sizeof(void *));
}

/* Links an extension's features if `offered` lists it or, without that list, if it is `wanted`. */
static void chain_extension(feature_chain *features, const extension_list *offered, bool wanted,
                            const char *name, void *link, VkStructureType type) {
    if (offered ? has_extension(offered, name) : wanted) {
        chain(&features->base, link, type);
        features->extensions[features->extension_count++] = name;
    }
}

static void chain_features(const tn_vk_adapter *adapter, const extension_list *offered,
                           feature_chain *out) {
    uint32_t wanted = adapter->traits.features;
    *out = (feature_chain){.base.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
    chain(&out->base, &out->v11, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES);
    chain(&out->base, &out->v12, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
    chain_extension(out, offered, adapter->fills_subgroups,
                    VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, &out->size_control,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT);
    chain_extension(out, offered, wanted & TN_VK_FLOAT_ATOMICS,
                    VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME, &out->atomics,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_FEATURES_EXT);
#ifdef WITH_COOPERATIVE
    chain_extension(out, offered, wanted & TN_VK_COOPERATIVE,
                    VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, &out->cooperative,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR);
#endif
#ifdef WITH_BF16
    chain_extension(out, offered, wanted & TN_VK_COOPERATIVE_BF16,
                    VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME, &out->bf16,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR);
#endif
}

static void query_properties(VkPhysicalDevice handle, const extension_list *offered,
                             property_chain *out) {
    *out = (property_chain){.base.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    chain(&out->base, &out->v11, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES);
    chain(&out->base, &out->v12, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES);
    if (has_extension(offered, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME)) {
        chain(&out->base, &out->size_control,
              VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT);
    }
    if (has_extension(offered, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) {
        chain(&out->base, &out->nvidia,
              VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV);
    }
    if (has_extension(offered, VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME)) {
        chain(&out->base, &out->amd, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD);
    }
    tn_vk.GetPhysicalDeviceProperties2(handle, &out->base);
}

/* ---- Traits ---- */

static uint32_t least(uint32_t a, uint32_t b) {
    return a < b ? a : b;
}

static uint32_t flag_if(bool condition, uint32_t flag) {
    return condition ? flag : 0;
}

static void read_limits(const property_chain *properties, tn_vk_traits *traits) {
    const VkPhysicalDeviceLimits *limits = &properties->base.properties.limits;
    uint32_t threads =
        least(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]);
    traits->largest_workgroup = 1024;
    while (traits->largest_workgroup > threads) {
        traits->largest_workgroup /= 2;
    }
    traits->workgroup_limit = least(limits->maxComputeWorkGroupCount[0], INT32_MAX);
    traits->is_software = properties->base.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    traits->shared_bytes = limits->maxComputeSharedMemorySize;
    traits->push_words = least(limits->maxPushConstantsSize / 8, TN_VK_MOST_PUSH_WORDS);
    const VkPhysicalDeviceShaderCorePropertiesAMD *amd = &properties->amd;
    traits->compute_units = properties->nvidia.shaderSMCount + amd->shaderEngineCount *
                                                                   amd->shaderArraysPerEngineCount *
                                                                   amd->computeUnitsPerShaderArray;
    if (traits->compute_units == 0) {
        /* Vulkan itself does not say. */
        bool is_discrete =
            properties->base.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
        traits->compute_units = is_discrete ? 32 : 8;
    }
}

/* Shuffles need subgroups that are full and of a known size. */
static void read_subgroups(const property_chain *properties, const feature_chain *features,
                           tn_vk_adapter *adapter) {
    const VkPhysicalDeviceSubgroupSizeControlPropertiesEXT *control = &properties->size_control;
    tn_vk_traits *traits = &adapter->traits;
    traits->subgroup_size = properties->v11.subgroupSize;
    bool varies = control->minSubgroupSize != control->maxSubgroupSize;
    adapter->sets_subgroup_size =
        varies && features->size_control.subgroupSizeControl &&
        features->size_control.computeFullSubgroups &&
        (control->requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
        (uint64_t)control->maxComputeWorkgroupSubgroups * traits->subgroup_size >=
            traits->largest_workgroup;
    const VkSubgroupFeatureFlags used =
        VK_SUBGROUP_FEATURE_SHUFFLE_BIT | VK_SUBGROUP_FEATURE_BALLOT_BIT;
    bool shuffles = (properties->v11.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
                    (properties->v11.subgroupSupportedOperations & used) == used;
    traits->features |=
        flag_if(shuffles && (!varies || adapter->sets_subgroup_size), TN_VK_SUBGROUPS);
}

static uint32_t subnormal_modes(const VkPhysicalDeviceVulkan12Properties *has) {
    if (!has->shaderDenormPreserveFloat64) {
        return 0;
    }
    if (has->denormBehaviorIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY) {
        return flag_if(has->shaderDenormPreserveFloat16,
                       TN_VK_SUBNORMALS_F16 | TN_VK_SUBNORMALS_F64);
    }
    return flag_if(has->denormBehaviorIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL,
                   TN_VK_SUBNORMALS_F64);
}

static uint32_t float_modes(const VkPhysicalDeviceVulkan12Properties *has) {
    bool rounds_apart = has->roundingModeIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL;
    return flag_if(has->shaderSignedZeroInfNanPreserveFloat32, TN_VK_SPECIALS_F32) |
           flag_if(has->shaderSignedZeroInfNanPreserveFloat64, TN_VK_SPECIALS_F64) |
           flag_if(rounds_apart && has->shaderRoundingModeRTEFloat32, TN_VK_NEAREST_F32) |
           flag_if(rounds_apart && has->shaderRoundingModeRTEFloat64, TN_VK_NEAREST_F64) |
           subnormal_modes(has);
}

#ifdef WITH_COOPERATIVE
/* The largest shape that divides the kernel's tiles, or zeros. */
static tn_vk_matrix_shape best_matrix_shape(VkPhysicalDevice handle, VkComponentTypeKHR type) {
    PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR query =
        (PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)tn_vk.GetInstanceProcAddr(
            tn_vk.instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    VkCooperativeMatrixPropertiesKHR forms[128] = {0};
    uint32_t count = COUNT_OF(forms);
    for (uint32_t i = 0; i < count; i++) {
        forms[i].sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR;
    }
    tn_vk_matrix_shape best = {0};
    if (!query || query(handle, &count, forms) < VK_SUCCESS) {
        return best;
    }
    for (const VkCooperativeMatrixPropertiesKHR *form = forms; form < forms + count; form++) {
        bool has_types = form->AType == type && form->BType == type &&
                         form->CType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
                         form->ResultType == VK_COMPONENT_TYPE_FLOAT32_KHR;
        bool fits = (form->MSize == 8 || form->MSize == 16) &&
                    (form->NSize == 8 || form->NSize == 16) &&
                    (form->KSize == 8 || form->KSize == 16 || form->KSize == 32);
        if (has_types && fits && form->scope == VK_SCOPE_SUBGROUP_KHR &&
            form->MSize * form->NSize * form->KSize > best.m * best.n * best.k) {
            best = (tn_vk_matrix_shape){.m = form->MSize, .n = form->NSize, .k = form->KSize};
        }
    }
    return best;
}
#endif

static void read_cooperative(const feature_chain *features, tn_vk_adapter *adapter) {
#ifdef WITH_COOPERATIVE
    tn_vk_traits *traits = &adapter->traits;
    if (!features->cooperative.cooperativeMatrix || !features->v12.shaderFloat16 ||
        !features->v12.vulkanMemoryModel || !features->v12.vulkanMemoryModelDeviceScope ||
        !features->size_control.computeFullSubgroups) {
        return;
    }
    traits->f16_matrix = best_matrix_shape(adapter->handle, VK_COMPONENT_TYPE_FLOAT16_KHR);
    traits->features |= flag_if(traits->f16_matrix.m, TN_VK_COOPERATIVE);
#ifdef WITH_BF16
    if (features->base.features.shaderInt16 && features->bf16.shaderBFloat16Type &&
        features->bf16.shaderBFloat16CooperativeMatrix) {
        traits->bf16_matrix = best_matrix_shape(adapter->handle, VK_COMPONENT_TYPE_BFLOAT16_KHR);
        traits->features |= flag_if(traits->bf16_matrix.m, TN_VK_COOPERATIVE_BF16);
    }
#endif
#else
    (void)features;
    (void)adapter;
#endif
}

/* A family that also draws is the one that most drivers serve best. On NVIDIA's, a compute unit has
 * half the shared memory that it has in one that only computes. False if none computes. */
static bool choose_queue(uint32_t vendor, tn_vk_adapter *adapter) {
    VkQueueFamilyProperties families[16];
    uint32_t count = COUNT_OF(families);
    tn_vk.GetPhysicalDeviceQueueFamilyProperties(adapter->handle, &count, families);
    bool found = false;
    for (uint32_t i = 0; i < count; i++) {
        VkQueueFlags flags = families[i].queueFlags;
        bool is_best = !(flags & VK_QUEUE_GRAPHICS_BIT) == (vendor == NVIDIA);
        if ((flags & VK_QUEUE_COMPUTE_BIT) && (!found || is_best)) {
            adapter->queue_family = i;
            adapter->timestamp_bits = families[i].timestampValidBits;
            found = true;
        }
    }
    return found;
}

static tn_code mask_features(tn_vk_adapter *adapter) {
    static const char *const names[] = {"f64",
                                        "storage8",
                                        "storage16",
                                        "subgroups",
                                        "float-controls",
                                        "native-math",
                                        "atomics",
                                        "cooperative",
                                        "cooperative-bf16",
                                        "timestamps",
                                        "cooperative-convolution",
                                        "sort",
                                        "convolution",
                                        "matrix-layout"};
    tn_vk_traits *traits = &adapter->traits;
    const char *list = tn_vk_setting("TENON_VULKAN_DISABLE");
    while (list && *list) {
        size_t length = strcspn(list, ",");
        size_t bit = 0;
        while (bit < COUNT_OF(names) &&
               (strlen(names[bit]) != length || strncmp(names[bit], list, length) != 0)) {
            bit++;
        }
        if (bit == COUNT_OF(names)) {
            return tn_vk.host->fail(TN_UNAVAILABLE, "TENON_VULKAN_DISABLE: no feature is \"%.*s\"",
                                    (int)length, list);
        }
        traits->features &= ~(1u << bit);
        list += length + (list[length] == ',');
    }
    /* A software driver takes minutes to compile them. */
    bool insists = false;
    TRY(tn_vk_switch("TENON_VULKAN_COOPERATIVE", &insists));
    if (traits->is_software && !insists) {
        traits->features &= ~(uint32_t)TN_VK_COOPERATIVE;
    }
    if (!(traits->features & TN_VK_SUBGROUPS)) {
        traits->features &= ~(uint32_t)TN_VK_COOPERATIVE;
        traits->subgroup_size = 1;
        adapter->sets_subgroup_size = false;
    }
    if (!(traits->features & TN_VK_CONVOLUTION)) {
        traits->features &= ~(uint32_t)TN_VK_COOPERATIVE_CONVOLUTION;
    }
    if (!(traits->features & TN_VK_COOPERATIVE)) {
        traits->features &= ~(uint32_t)TN_VK_COOPERATIVE_BF16;
    }
    adapter->fills_subgroups =
        adapter->sets_subgroup_size || (traits->features & TN_VK_COOPERATIVE);
    if (!(traits->features & TN_VK_FLOAT_CONTROLS)) {
        traits->float_modes = 0;
    }
    return TN_OK;
}

static tn_code limit_submissions(tn_vk_traits *traits) {
    const char *setting = tn_vk_setting("TENON_VULKAN_SUBMISSION_MS");
    char *end = NULL;
    long milliseconds = setting ? strtol(setting, &end, 10) : USUAL_SUBMISSION_MS;
    if (milliseconds < 1 || (end && *end)) {
        return tn_vk.host->fail(
            TN_UNAVAILABLE,
            "TENON_VULKAN_SUBMISSION_MS is \"%s\", but must be a whole number from 1 up", setting);
    }
    traits->submission_seconds = 1e-3 * (double)milliseconds;
    return TN_OK;
}

/* NVIDIA's driver has no mode to ask for, and its hardware no f64 operation that flushes. */
static bool may_flush_f64(const tn_vk_traits *traits, uint32_t vendor) {
    return (traits->features & TN_VK_F64) && !(traits->float_modes & TN_VK_SUBNORMALS_F64) &&
           vendor != NVIDIA;
}

static void describe(const property_chain *properties, tn_vk_adapter *adapter) {
    const VkPhysicalDeviceProperties *base = &properties->base.properties;
    tn_device_info *info = &adapter->info;
    /* A GPU's own backend goes first, and a software device never outranks the CPU's. */
    info->rank = base->deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU     ? 90
                 : base->deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ? 70
                 : base->deviceType == VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU    ? 60
                                                                              : 0;
    snprintf(info->name, sizeof(info->name), "%.127s", base->deviceName);
    snprintf(info->driver, sizeof(info->driver), "%.40s %.80s", properties->v12.driverName,
             properties->v12.driverInfo);
    char *digits = info->uuid;
    for (int i = 0; i < (int)VK_UUID_SIZE; i++) {
        bool dash = i >= 4 && i <= 10 && i % 2 == 0;
        digits += snprintf(digits, 4, "%s%02x", dash ? "-" : "", properties->v11.deviceUUID[i]);
    }
    info->alignment = 256;
    info->largest_allocation = properties->v11.maxMemoryAllocationSize / 256 * 256;
    for (uint32_t i = 0; i < adapter->memory.memoryHeapCount; i++) {
        VkMemoryHeap heap = adapter->memory.memoryHeaps[i];
        if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) && heap.size > info->memory_bytes) {
            info->memory_bytes = heap.size;
        }
    }
    adapter->seconds_per_tick = base->limits.timestampPeriod * 1e-9;
    memcpy(adapter->pipeline_uuid, base->pipelineCacheUUID, VK_UUID_SIZE);
}

/* Returns the required thing that the device lacks, or NULL. */
static const char *inspect(const extension_list *offered, tn_vk_adapter *adapter) {
    property_chain properties;
    feature_chain features;
    query_properties(adapter->handle, offered, &properties);
    chain_features(adapter, offered, &features);
    tn_vk.GetPhysicalDeviceFeatures2(adapter->handle, &features.base);
    tn_vk.GetPhysicalDeviceMemoryProperties(adapter->handle, &adapter->memory);
    bool computes = choose_queue(properties.base.properties.vendorID, adapter);

    tn_vk_traits *traits = &adapter->traits;
    traits->features = TN_VK_FLOAT_CONTROLS | TN_VK_NATIVE_MATH | TN_VK_MATRIX_LAYOUT |
                       TN_VK_CONVOLUTION | TN_VK_COOPERATIVE_CONVOLUTION | TN_VK_SORT |
                       flag_if(features.base.features.shaderFloat64, TN_VK_F64) |
                       flag_if(features.v12.storageBuffer8BitAccess, TN_VK_STORAGE_8) |
                       flag_if(features.v11.storageBuffer16BitAccess, TN_VK_STORAGE_16) |
                       flag_if(features.atomics.shaderBufferFloat32AtomicAdd, TN_VK_FLOAT_ATOMICS) |
                       flag_if(adapter->timestamp_bits > 0, TN_VK_TIMESTAMPS);
    traits->float_modes = float_modes(&properties.v12);
    read_limits(&properties, traits);
    read_subgroups(&properties, &features, adapter);
    read_cooperative(&features, adapter);
    describe(&properties, adapter);

    const struct {
        bool has;
        const char *what;
    } needs[] = {
        {computes, "a compute queue"},
        {features.v12.bufferDeviceAddress, "the feature bufferDeviceAddress"},
        {features.v12.timelineSemaphore, "the feature timelineSemaphore"},
        {features.base.features.shaderInt64, "the feature shaderInt64"},
        {traits->largest_workgroup >= LEAST_WORKGROUP, "workgroups of 256 threads"},
    };
    for (size_t i = 0; i < COUNT_OF(needs); i++) {
        if (!needs[i].has) {
            return needs[i].what;
        }
    }
    return NULL;
}

static tn_code examine(VkPhysicalDevice handle, tn_vk_adapter *out_adapter, const char **out_lack) {
    *out_adapter = (tn_vk_adapter){.handle = handle, .info.size = sizeof(tn_device_info)};
    VkPhysicalDeviceProperties base;
    tn_vk.GetPhysicalDeviceProperties(handle, &base);
    snprintf(out_adapter->info.name, sizeof(out_adapter->info.name), "%.127s", base.deviceName);
    if (base.apiVersion < VK_API_VERSION_1_2) {
        *out_lack = "Vulkan 1.2";
        return TN_OK;
    }
    extension_list offered = {0};
    TRY(tn_vk_check(tn_vk.EnumerateDeviceExtensionProperties(handle, NULL, &offered.count, NULL),
                    "listing extensions"));
    offered.items = calloc(offered.count + 1, sizeof(*offered.items));
    if (!offered.items) {
        return tn_vk_no_host_memory();
    }
    tn_vk.EnumerateDeviceExtensionProperties(handle, NULL, &offered.count, offered.items);
    *out_lack = inspect(&offered, out_adapter);
    free(offered.items);
    TRY(mask_features(out_adapter));
    TRY(limit_submissions(&out_adapter->traits));
    out_adapter->info.dtypes = tn_vk_dtypes(&out_adapter->traits);
    out_adapter->info.flags =
        TN_DEVICE_FLUSHES_SUBNORMALS | flag_if(may_flush_f64(&out_adapter->traits, base.vendorID),
                                               TN_DEVICE_FLUSHES_F64_SUBNORMALS);
    return TN_OK;
}

/* The usable devices come first. */
static tn_code list_devices(VkPhysicalDevice out_handles[MOST_DEVICES], int32_t *out_count) {
    TRY(tn_vk_load());
    uint32_t count = MOST_DEVICES;
    VkResult result = tn_vk.EnumeratePhysicalDevices(tn_vk.instance, &count, out_handles);
    if (result == VK_ERROR_INITIALIZATION_FAILED || (result == VK_SUCCESS && count == 0)) {
        return tn_vk.host->fail(TN_UNAVAILABLE, "the Vulkan drivers found no device");
    }
    TRY(tn_vk_check(result == VK_INCOMPLETE ? VK_SUCCESS : result, "listing devices"));
    for (uint32_t i = 0, usable = 0; i < count; i++) {
        VkPhysicalDevice handle = out_handles[i];
        tn_vk_adapter adapter;
        const char *lack = NULL;
        TRY(examine(handle, &adapter, &lack));
        if (!lack) {
            memmove(&out_handles[usable + 1], &out_handles[usable],
                    (i - usable) * sizeof(VkPhysicalDevice));
            out_handles[usable++] = handle;
        }
    }
    *out_count = (int32_t)count;
    return TN_OK;
}

tn_code tn_vk_adapter_count(int32_t *out_count) {
    VkPhysicalDevice handles[MOST_DEVICES];
    return list_devices(handles, out_count);
}

tn_code tn_vk_adapter_get(int32_t index, tn_vk_adapter *out_adapter) {
    VkPhysicalDevice handles[MOST_DEVICES];
    int32_t count = 0;
    TRY(list_devices(handles, &count));
    if (index < 0 || index >= count) {
        return tn_vk.host->fail(TN_UNAVAILABLE, "there is no Vulkan device %d", index);
    }
    const char *lack = NULL;
    TRY(examine(handles[index], out_adapter, &lack));
    return lack ? tn_vk.host->fail(TN_UNAVAILABLE, "%s lacks %s", out_adapter->info.name, lack)
                : TN_OK;
}

tn_code tn_vk_adapter_open(const tn_vk_adapter *adapter, VkDevice *out_device) {
    uint32_t wanted = adapter->traits.features;
    feature_chain features;
    chain_features(adapter, NULL, &features);
    features.base.features.shaderInt64 = VK_TRUE;
    features.base.features.shaderFloat64 = (wanted & TN_VK_F64) != 0;
    features.v11.storageBuffer16BitAccess = (wanted & TN_VK_STORAGE_16) != 0;
    features.v12.storageBuffer8BitAccess = (wanted & TN_VK_STORAGE_8) != 0;
    features.v12.bufferDeviceAddress = VK_TRUE;
    features.v12.timelineSemaphore = VK_TRUE;
    features.size_control.subgroupSizeControl = adapter->sets_subgroup_size;
    features.size_control.computeFullSubgroups = VK_TRUE;
    features.atomics.shaderBufferFloat32AtomicAdd = VK_TRUE;
#ifdef WITH_COOPERATIVE
    features.cooperative.cooperativeMatrix = VK_TRUE;
    features.v12.shaderFloat16 = (wanted & TN_VK_COOPERATIVE) != 0;
    features.v12.vulkanMemoryModel = (wanted & TN_VK_COOPERATIVE) != 0;
    /* With that model on, the atomics of every kernel need it. */
    features.v12.vulkanMemoryModelDeviceScope = features.v12.vulkanMemoryModel;
#endif
#ifdef WITH_BF16
    features.base.features.shaderInt16 = (wanted & TN_VK_COOPERATIVE_BF16) != 0;
    features.bf16.shaderBFloat16Type = VK_TRUE;
    features.bf16.shaderBFloat16CooperativeMatrix = VK_TRUE;
#endif
    const float priority = 1;
    VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                     .queueFamilyIndex = adapter->queue_family,
                                     .queueCount = 1,
                                     .pQueuePriorities = &priority};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .pNext = &features.base,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue,
                               .enabledExtensionCount = features.extension_count,
                               .ppEnabledExtensionNames = features.extensions};
    return tn_vk_check(tn_vk.CreateDevice(adapter->handle, &info, NULL, out_device),
                       "opening the device");
}
