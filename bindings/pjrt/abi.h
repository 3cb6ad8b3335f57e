/* The part of the PJRT C API, version 0.90, that the plugin uses. Names are the API's own, so that
 * `make check-pjrt-layout` can compare each offset and number with the published header's. A struct
 * ends with the last field that the plugin touches. */
#ifndef TENON_BINDINGS_PJRT_ABI_H
#define TENON_BINDINGS_PJRT_ABI_H

#include <tenon/base.h>

enum { PJRT_API_MAJOR = 0, PJRT_API_MINOR = 90 };

/* The API leaves these opaque. An error is a status. A device is its own description, and one
 * object is both an executable and a loaded executable. */
typedef struct tn_error PJRT_Error;
typedef struct PJRT_Buffer PJRT_Buffer;
typedef struct PJRT_Client PJRT_Client;
typedef struct PJRT_Device PJRT_Device;
typedef struct PJRT_Event PJRT_Event;
typedef struct PJRT_Executable PJRT_Executable;
typedef struct PJRT_Memory PJRT_Memory;

enum {
    PJRT_Error_Code_INVALID_ARGUMENT = 3,
    PJRT_Error_Code_RESOURCE_EXHAUSTED = 8,
    PJRT_Error_Code_FAILED_PRECONDITION = 9,
    PJRT_Error_Code_UNIMPLEMENTED = 12,
    PJRT_Error_Code_INTERNAL = 13,
    PJRT_Error_Code_UNAVAILABLE = 14,
};

enum {
    PJRT_Buffer_Type_PRED = 1,
    PJRT_Buffer_Type_S8 = 2,
    PJRT_Buffer_Type_S16 = 3,
    PJRT_Buffer_Type_S32 = 4,
    PJRT_Buffer_Type_S64 = 5,
    PJRT_Buffer_Type_U8 = 6,
    PJRT_Buffer_Type_U16 = 7,
    PJRT_Buffer_Type_U32 = 8,
    PJRT_Buffer_Type_U64 = 9,
    PJRT_Buffer_Type_F16 = 10,
    PJRT_Buffer_Type_F32 = 11,
    PJRT_Buffer_Type_F64 = 12,
    PJRT_Buffer_Type_BF16 = 13,
    PJRT_Buffer_Type_C64 = 14,
    PJRT_Buffer_Type_C128 = 15,
    PJRT_Buffer_Type_F8E5M2 = 16,
    PJRT_Buffer_Type_F8E4M3FN = 17,
    PJRT_Buffer_Type_F8E4M3B11FNUZ = 18,
    PJRT_Buffer_Type_F8E5M2FNUZ = 19,
    PJRT_Buffer_Type_F8E4M3FNUZ = 20,
    PJRT_Buffer_Type_S4 = 21,
    PJRT_Buffer_Type_U4 = 22,
    PJRT_Buffer_Type_TOKEN = 23,
    PJRT_Buffer_Type_S2 = 24,
    PJRT_Buffer_Type_U2 = 25,
    PJRT_Buffer_Type_F8E4M3 = 26,
    PJRT_Buffer_Type_F8E3M4 = 27,
    PJRT_Buffer_Type_F8E8M0FNU = 28,
    PJRT_Buffer_Type_F4E2M1FN = 29,
};

enum {
    PJRT_NamedValue_kString = 0,
    PJRT_NamedValue_kInt64 = 1,
    PJRT_NamedValue_kInt64List = 2,
    PJRT_NamedValue_kFloat = 3
};
enum { PJRT_Buffer_MemoryLayout_Type_Tiled = 0 };

/* The callback owns the error. */
typedef void (*PJRT_Event_OnReadyCallback)(PJRT_Error *error, void *context);

/* How every struct begins. */
#define PJRT_HEAD                                                                                  \
    size_t struct_size;                                                                            \
    void *extension_start

typedef struct {
    PJRT_HEAD;
    const char *name;
    size_t name_size;
    int type;
    union {
        const char *string_value;
        int64_t int64_value;
        const int64_t *int64_array_value;
        float float_value;
    };
    size_t value_size;
} PJRT_NamedValue;

typedef struct {
    PJRT_HEAD;
    const int64_t *minor_to_major;
    size_t minor_to_major_size;
    const int64_t *tile_dims;
    const size_t *tile_dim_sizes;
    size_t num_tiles;
} PJRT_Buffer_MemoryLayout_Tiled;

typedef struct {
    PJRT_HEAD;
    PJRT_Buffer_MemoryLayout_Tiled tiled;
    int type;
} PJRT_Buffer_MemoryLayout;

typedef struct {
    PJRT_HEAD;
    const char *code;
    size_t code_size;
    const char *format;
    size_t format_size;
} PJRT_Program;

typedef struct {
    PJRT_HEAD;
    void *send_callbacks;
    void *recv_callbacks;
    size_t num_send_ops;
    size_t num_recv_ops;
    int launch_id;
    const int64_t *non_donatable_input_indices;
    size_t num_non_donatable_input_indices;
} PJRT_ExecuteOptions;

typedef struct {
    PJRT_HEAD;
    int major_version;
    int minor_version;
} PJRT_Api_Version;

/* ---- Errors, the plugin and events ---- */

typedef struct {
    PJRT_HEAD;
    PJRT_Error *error;
} PJRT_Error_Destroy_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Error *error;
    const char *message;
    size_t message_size;
} PJRT_Error_Message_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Error *error;
    int code;
} PJRT_Error_GetCode_Args;

typedef struct {
    PJRT_HEAD;
} PJRT_Plugin_Initialize_Args;

typedef struct {
    PJRT_HEAD;
    const PJRT_NamedValue *attributes;
    size_t num_attributes;
} PJRT_Plugin_Attributes_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Event *event;
} PJRT_Event_Destroy_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Event *event;
    bool is_ready;
} PJRT_Event_IsReady_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Event *event;
} PJRT_Event_Error_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Event *event;
} PJRT_Event_Await_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Event *event;
    PJRT_Event_OnReadyCallback callback;
    void *user_arg;
} PJRT_Event_OnReady_Args;

/* ---- Clients ---- */

typedef struct {
    PJRT_HEAD;
    const PJRT_NamedValue *create_options;
    size_t num_options;
    void *kv_get_callback;
    void *kv_get_user_arg;
    void *kv_put_callback;
    void *kv_put_user_arg;
    PJRT_Client *client;
} PJRT_Client_Create_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Client *client;
} PJRT_Client_Destroy_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Client *client;
    const char *platform_name;
    size_t platform_name_size;
} PJRT_Client_PlatformName_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Client *client;
    int process_index;
} PJRT_Client_ProcessIndex_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Client *client;
    const char *platform_version;
    size_t platform_version_size;
} PJRT_Client_PlatformVersion_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Client *client;
    PJRT_Device *const *devices;
    size_t num_devices;
} PJRT_Client_Devices_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Client *client;
    PJRT_Device *const *addressable_devices;
    size_t num_addressable_devices;
} PJRT_Client_AddressableDevices_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Client *client;
    int id;
    PJRT_Device *device;
} PJRT_Client_LookupDevice_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Client *client;
    int local_hardware_id;
    PJRT_Device *addressable_device;
} PJRT_Client_LookupAddressableDevice_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Client *client;
    PJRT_Memory *const *addressable_memories;
    size_t num_addressable_memories;
} PJRT_Client_AddressableMemories_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Client *client;
    int num_replicas;
    int num_partitions;
    size_t default_assignment_size;
    int *default_assignment;
} PJRT_Client_DefaultDeviceAssignment_Args;

typedef struct {
    PJRT_HEAD;
} PJRT_Client_TopologyDescription_Args;

/* ---- Devices and their memories ---- */

typedef struct {
    PJRT_HEAD;
    PJRT_Device *device_description;
    int id;
} PJRT_DeviceDescription_Id_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Device *device_description;
    int process_index;
} PJRT_DeviceDescription_ProcessIndex_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Device *device_description;
    size_t num_attributes;
    const PJRT_NamedValue *attributes;
} PJRT_DeviceDescription_Attributes_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Device *device_description;
    const char *device_kind;
    size_t device_kind_size;
} PJRT_DeviceDescription_Kind_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Device *device_description;
    const char *debug_string;
    size_t debug_string_size;
} PJRT_DeviceDescription_DebugString_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Device *device_description;
    const char *to_string;
    size_t to_string_size;
} PJRT_DeviceDescription_ToString_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Device *device;
    PJRT_Device *device_description;
} PJRT_Device_GetDescription_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Device *device;
    bool is_addressable;
} PJRT_Device_IsAddressable_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Device *device;
    int local_hardware_id;
} PJRT_Device_LocalHardwareId_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Device *device;
    PJRT_Memory *const *memories;
    size_t num_memories;
} PJRT_Device_AddressableMemories_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Device *device;
    PJRT_Memory *memory;
} PJRT_Device_DefaultMemory_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Device *device;
    int64_t bytes_in_use;
    int64_t peak_bytes_in_use;
    bool peak_bytes_in_use_is_set;
    int64_t num_allocs;
    bool num_allocs_is_set;
    int64_t largest_alloc_size;
    bool largest_alloc_size_is_set;
    int64_t bytes_limit;
    bool bytes_limit_is_set;
    int64_t bytes_reserved;
    bool bytes_reserved_is_set;
    int64_t peak_bytes_reserved;
    bool peak_bytes_reserved_is_set;
    int64_t bytes_reservable_limit;
    bool bytes_reservable_limit_is_set;
    int64_t largest_free_block_bytes;
    bool largest_free_block_bytes_is_set;
    int64_t pool_bytes;
    bool pool_bytes_is_set;
    int64_t peak_pool_bytes;
    bool peak_pool_bytes_is_set;
} PJRT_Device_MemoryStats_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Memory *memory;
    int id;
} PJRT_Memory_Id_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Memory *memory;
    const char *kind;
    size_t kind_size;
} PJRT_Memory_Kind_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Memory *memory;
    int kind_id;
} PJRT_Memory_Kind_Id_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Memory *memory;
    const char *debug_string;
    size_t debug_string_size;
} PJRT_Memory_DebugString_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Memory *memory;
    const char *to_string;
    size_t to_string_size;
} PJRT_Memory_ToString_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Memory *memory;
    PJRT_Device *const *devices;
    size_t num_devices;
} PJRT_Memory_AddressableByDevices_Args;

/* ---- Executables ---- */

typedef struct {
    PJRT_HEAD;
    PJRT_Client *client;
    const PJRT_Program *program;
    const char *compile_options;
    size_t compile_options_size;
    PJRT_Executable *executable;
} PJRT_Client_Compile_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Executable *executable;
} PJRT_Executable_Destroy_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Executable *executable;
    const char *executable_name;
    size_t executable_name_size;
} PJRT_Executable_Name_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Executable *executable;
    size_t num_replicas;
} PJRT_Executable_NumReplicas_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Executable *executable;
    size_t num_partitions;
} PJRT_Executable_NumPartitions_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Executable *executable;
    size_t num_outputs;
} PJRT_Executable_NumOutputs_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Executable *executable;
    int64_t size_in_bytes;
} PJRT_Executable_SizeOfGeneratedCodeInBytes_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Executable *executable;
    size_t num_properties;
    const PJRT_NamedValue *properties;
} PJRT_Executable_GetCostAnalysis_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Executable *executable;
    int64_t generated_code_size_in_bytes;
    int64_t argument_size_in_bytes;
    int64_t output_size_in_bytes;
    int64_t alias_size_in_bytes;
    int64_t temp_size_in_bytes;
    int64_t host_generated_code_size_in_bytes;
    int64_t host_argument_size_in_bytes;
    int64_t host_output_size_in_bytes;
    int64_t host_alias_size_in_bytes;
    int64_t host_temp_size_in_bytes;
    int64_t peak_memory_in_bytes;
    int64_t total_size_in_bytes;
} PJRT_Executable_GetCompiledMemoryStats_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Executable *executable;
    int *output_types;
    size_t num_output_types;
} PJRT_Executable_OutputElementTypes_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Executable *executable;
    size_t num_outputs;
    const int64_t *dims;
    const size_t *dim_sizes;
} PJRT_Executable_OutputDimensions_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Executable *executable;
    size_t num_outputs;
    const char *const *memory_kinds;
    const size_t *memory_kind_sizes;
} PJRT_Executable_OutputMemoryKinds_Args;

typedef struct {
    PJRT_HEAD;
} PJRT_Executable_OptimizedProgram_Args;

typedef struct {
    PJRT_HEAD;
} PJRT_Executable_Serialize_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Executable *executable;
} PJRT_LoadedExecutable_Destroy_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Executable *loaded_executable;
    PJRT_Executable *executable;
} PJRT_LoadedExecutable_GetExecutable_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Executable *executable;
    PJRT_Device *const *addressable_devices;
    size_t num_addressable_devices;
} PJRT_LoadedExecutable_AddressableDevices_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Executable *executable;
    const char *serialized_bytes;
    size_t serialized_bytes_size;
    void *serialized_device_assignment;
    void (*serialized_device_assignment_deleter)(void *assignment);
} PJRT_LoadedExecutable_GetDeviceAssignment_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Executable *executable;
} PJRT_LoadedExecutable_Delete_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Executable *executable;
    bool is_deleted;
} PJRT_LoadedExecutable_IsDeleted_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Executable *executable;
    PJRT_ExecuteOptions *options;
    PJRT_Buffer *const *const *argument_lists;
    size_t num_devices;
    size_t num_args;
    PJRT_Buffer **const *output_lists;
    PJRT_Event **device_complete_events;
    PJRT_Device *execute_device;
} PJRT_LoadedExecutable_Execute_Args;

/* ---- Buffers ---- */

typedef struct {
    PJRT_HEAD;
    PJRT_Client *client;
    const void *data;
    int type;
    const int64_t *dims;
    size_t num_dims;
    const int64_t *byte_strides;
    size_t num_byte_strides;
    int host_buffer_semantics;
    PJRT_Device *device;
    PJRT_Memory *memory;
    PJRT_Buffer_MemoryLayout *device_layout;
    PJRT_Event *done_with_host_buffer;
    PJRT_Buffer *buffer;
} PJRT_Client_BufferFromHostBuffer_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Client *client;
    const int64_t *shape_dims;
    size_t shape_num_dims;
    int shape_element_type;
    PJRT_Buffer_MemoryLayout *shape_layout;
    PJRT_Device *device;
    PJRT_Memory *memory;
    PJRT_Buffer *buffer;
} PJRT_Client_CreateUninitializedBuffer_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Client *client;
    void *device_buffer_ptr;
    const int64_t *dims;
    size_t num_dims;
    int element_type;
    PJRT_Buffer_MemoryLayout *layout;
    PJRT_Device *device;
    void (*on_delete_callback)(void *address, void *context);
    void *on_delete_callback_arg;
    intptr_t stream;
    PJRT_Buffer *buffer;
    PJRT_Memory *memory;
} PJRT_Client_CreateViewOfDeviceBuffer_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Buffer *buffer;
} PJRT_Buffer_Destroy_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Buffer *buffer;
    int type;
} PJRT_Buffer_ElementType_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Buffer *buffer;
    const int64_t *dims;
    size_t num_dims;
} PJRT_Buffer_Dimensions_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Buffer *buffer;
    const int64_t *unpadded_dims;
    size_t num_dims;
} PJRT_Buffer_UnpaddedDimensions_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Buffer *buffer;
    const size_t *dynamic_dim_indices;
    size_t num_dynamic_dims;
} PJRT_Buffer_DynamicDimensionIndices_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Buffer *buffer;
    size_t on_device_size_in_bytes;
} PJRT_Buffer_OnDeviceSizeInBytes_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Buffer *buffer;
    PJRT_Device *device;
} PJRT_Buffer_Device_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Buffer *buffer;
    PJRT_Memory *memory;
} PJRT_Buffer_Memory_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Buffer *buffer;
} PJRT_Buffer_Delete_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Buffer *buffer;
    bool is_deleted;
} PJRT_Buffer_IsDeleted_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Buffer *buffer;
    bool is_on_cpu;
} PJRT_Buffer_IsOnCpu_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Buffer *buffer;
    PJRT_Event *event;
} PJRT_Buffer_ReadyEvent_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Buffer *src;
    PJRT_Buffer_MemoryLayout *host_layout;
    void *dst;
    size_t dst_size;
    PJRT_Event *event;
} PJRT_Buffer_ToHostBuffer_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Buffer *buffer;
    PJRT_Device *dst_device;
    PJRT_Buffer *dst_buffer;
} PJRT_Buffer_CopyToDevice_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Buffer *buffer;
    PJRT_Memory *dst_memory;
    PJRT_Buffer *dst_buffer;
} PJRT_Buffer_CopyToMemory_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Buffer *buffer;
    uintptr_t buffer_pointer;
} PJRT_Buffer_UnsafePointer_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Buffer *buffer;
} PJRT_Buffer_IncreaseExternalReferenceCount_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Buffer *buffer;
} PJRT_Buffer_DecreaseExternalReferenceCount_Args;

typedef struct {
    PJRT_HEAD;
    PJRT_Buffer *buffer;
    void *device_memory_ptr;
} PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args;

/* ---- The table ---- */

/* Newer callers read some slots without looking at the table's size, so NULL ones follow. */
enum { SLOT_COUNT = 128, SPARE_SLOTS = 128 };

typedef void (*pjrt_slot)(void);

typedef struct {
    PJRT_HEAD;
    PJRT_Api_Version pjrt_api_version;
    pjrt_slot slots[SLOT_COUNT + SPARE_SLOTS];
} PJRT_Api;

/* Each call that the plugin has: its slot, its name in the API, and its function here.
 * Error_Destroy and Error_Message return nothing in the API, so their callers ignore the result. */
// clang-format off
#define PJRT_CALLS(X) \
    X(0, Error_Destroy, error_destroy) \
    X(1, Error_Message, error_message) \
    X(2, Error_GetCode, error_get_code) \
    X(3, Plugin_Initialize, plugin_initialize) \
    X(4, Plugin_Attributes, plugin_attributes) \
    X(5, Event_Destroy, event_destroy) \
    X(6, Event_IsReady, event_is_ready) \
    X(7, Event_Error, event_error) \
    X(8, Event_Await, event_await) \
    X(9, Event_OnReady, event_on_ready) \
    X(10, Client_Create, client_create) \
    X(11, Client_Destroy, client_destroy) \
    X(12, Client_PlatformName, client_platform_name) \
    X(13, Client_ProcessIndex, client_process_index) \
    X(14, Client_PlatformVersion, client_platform_version) \
    X(15, Client_Devices, client_devices) \
    X(16, Client_AddressableDevices, client_addressable_devices) \
    X(17, Client_LookupDevice, client_lookup_device) \
    X(18, Client_LookupAddressableDevice, client_lookup_addressable_device) \
    X(19, Client_AddressableMemories, client_addressable_memories) \
    X(20, Client_Compile, client_compile) \
    X(21, Client_DefaultDeviceAssignment, client_default_device_assignment) \
    X(22, Client_BufferFromHostBuffer, client_buffer_from_host_buffer) \
    X(23, DeviceDescription_Id, device_description_id) \
    X(24, DeviceDescription_ProcessIndex, device_description_process_index) \
    X(25, DeviceDescription_Attributes, device_description_attributes) \
    X(26, DeviceDescription_Kind, device_description_kind) \
    X(27, DeviceDescription_DebugString, device_description_debug_string) \
    X(28, DeviceDescription_ToString, device_description_to_string) \
    X(29, Device_GetDescription, device_get_description) \
    X(30, Device_IsAddressable, device_is_addressable) \
    X(31, Device_LocalHardwareId, device_local_hardware_id) \
    X(32, Device_AddressableMemories, device_addressable_memories) \
    X(33, Device_DefaultMemory, device_default_memory) \
    X(34, Device_MemoryStats, device_memory_stats) \
    X(35, Memory_Id, memory_id) \
    X(36, Memory_Kind, memory_kind) \
    X(37, Memory_DebugString, memory_debug_string) \
    X(38, Memory_ToString, memory_to_string) \
    X(39, Memory_AddressableByDevices, memory_addressable_by_devices) \
    X(40, Executable_Destroy, executable_destroy) \
    X(41, Executable_Name, executable_name) \
    X(42, Executable_NumReplicas, executable_num_replicas) \
    X(43, Executable_NumPartitions, executable_num_partitions) \
    X(44, Executable_NumOutputs, executable_num_outputs) \
    X(45, Executable_SizeOfGeneratedCodeInBytes, executable_size_of_generated_code_in_bytes) \
    X(46, Executable_GetCostAnalysis, executable_get_cost_analysis) \
    X(47, Executable_OutputMemoryKinds, executable_output_memory_kinds) \
    X(48, Executable_OptimizedProgram, executable_optimized_program) \
    X(49, Executable_Serialize, executable_serialize) \
    X(50, LoadedExecutable_Destroy, loaded_executable_destroy) \
    X(51, LoadedExecutable_GetExecutable, loaded_executable_get_executable) \
    X(52, LoadedExecutable_AddressableDevices, loaded_executable_addressable_devices) \
    X(53, LoadedExecutable_Delete, loaded_executable_delete) \
    X(54, LoadedExecutable_IsDeleted, loaded_executable_is_deleted) \
    X(55, LoadedExecutable_Execute, loaded_executable_execute) \
    X(58, Buffer_Destroy, buffer_destroy) \
    X(59, Buffer_ElementType, buffer_element_type) \
    X(60, Buffer_Dimensions, buffer_dimensions) \
    X(61, Buffer_UnpaddedDimensions, buffer_unpadded_dimensions) \
    X(62, Buffer_DynamicDimensionIndices, buffer_dynamic_dimension_indices) \
    X(64, Buffer_OnDeviceSizeInBytes, buffer_on_device_size_in_bytes) \
    X(65, Buffer_Device, buffer_device) \
    X(66, Buffer_Memory, buffer_memory) \
    X(67, Buffer_Delete, buffer_delete) \
    X(68, Buffer_IsDeleted, buffer_is_deleted) \
    X(69, Buffer_CopyToDevice, buffer_copy_to_device) \
    X(70, Buffer_ToHostBuffer, buffer_to_host_buffer) \
    X(71, Buffer_IsOnCpu, buffer_is_on_cpu) \
    X(72, Buffer_ReadyEvent, buffer_ready_event) \
    X(73, Buffer_UnsafePointer, buffer_unsafe_pointer) \
    X(74, Buffer_IncreaseExternalReferenceCount, buffer_increase_external_reference_count) \
    X(75, Buffer_DecreaseExternalReferenceCount, buffer_decrease_external_reference_count) \
    X(76, Buffer_OpaqueDeviceMemoryDataPointer, buffer_opaque_device_memory_data_pointer) \
    X(90, Executable_OutputElementTypes, executable_output_element_types) \
    X(91, Executable_OutputDimensions, executable_output_dimensions) \
    X(92, Buffer_CopyToMemory, buffer_copy_to_memory) \
    X(93, Client_CreateViewOfDeviceBuffer, client_create_view_of_device_buffer) \
    X(95, Client_TopologyDescription, client_topology_description) \
    X(96, Executable_GetCompiledMemoryStats, executable_get_compiled_memory_stats) \
    X(97, Memory_Kind_Id, memory_kind_id) \
    X(112, Client_CreateUninitializedBuffer, client_create_uninitialized_buffer) \
    X(117, LoadedExecutable_GetDeviceAssignment, loaded_executable_get_device_assignment)
// clang-format on

#define PJRT_DECLARE(slot, name, function) tn_status pjrt_##function(PJRT_##name##_Args *args);
PJRT_CALLS(PJRT_DECLARE)

/* The entry point that PJRT's clients look for. */
TN_EXPORT const PJRT_Api *GetPjrtApi(void);

#endif
