#include "bindings/pjrt/executable.h"

#include <stdlib.h>

void pjrt_executable_release(PJRT_Executable *executable) {
    if (!executable || atomic_fetch_sub(&executable->references, 1) > 1) {
        return;
    }
    tn_program_free(executable->program);
    free(executable->name);
    free(executable->is_donated);
    free(executable->results.types);
    free(executable->results.ranks);
    free(executable->results.extents);
    free(executable->results.memory_kinds);
    free(executable->results.memory_kind_sizes);
    free(executable);
}

tn_status pjrt_executable_destroy(PJRT_Executable_Destroy_Args *args) {
    pjrt_executable_release(args->executable);
    return NULL;
}

tn_status pjrt_loaded_executable_destroy(PJRT_LoadedExecutable_Destroy_Args *args) {
    pjrt_executable_release(args->executable);
    return NULL;
}

tn_status pjrt_loaded_executable_get_executable(PJRT_LoadedExecutable_GetExecutable_Args *args) {
    args->executable = args->loaded_executable;
    args->executable->references++;
    return NULL;
}

/* Another thread may be running the program, so that lives as long as the executable. */
tn_status pjrt_loaded_executable_delete(PJRT_LoadedExecutable_Delete_Args *args) {
    args->executable->is_deleted = true;
    return NULL;
}

tn_status pjrt_loaded_executable_is_deleted(PJRT_LoadedExecutable_IsDeleted_Args *args) {
    args->is_deleted = args->executable->is_deleted;
    return NULL;
}

tn_status
pjrt_loaded_executable_addressable_devices(PJRT_LoadedExecutable_AddressableDevices_Args *args) {
    args->addressable_devices = &args->executable->device;
    args->num_addressable_devices = 1;
    return NULL;
}

static void leave_assignment(void *assignment) {
    (void)assignment;
}

tn_status
pjrt_loaded_executable_get_device_assignment(PJRT_LoadedExecutable_GetDeviceAssignment_Args *args) {
    args->serialized_bytes = args->executable->assignment;
    args->serialized_bytes_size = args->executable->assignment_size;
    args->serialized_device_assignment = args->executable->assignment;
    args->serialized_device_assignment_deleter = leave_assignment;
    return NULL;
}

tn_status pjrt_executable_name(PJRT_Executable_Name_Args *args) {
    args->executable_name = args->executable->name;
    args->executable_name_size = strlen(args->executable->name);
    return NULL;
}

tn_status pjrt_executable_num_replicas(PJRT_Executable_NumReplicas_Args *args) {
    args->num_replicas = 1;
    return NULL;
}

tn_status pjrt_executable_num_partitions(PJRT_Executable_NumPartitions_Args *args) {
    args->num_partitions = 1;
    return NULL;
}

tn_status pjrt_executable_num_outputs(PJRT_Executable_NumOutputs_Args *args) {
    args->num_outputs = args->executable->results.count;
    return NULL;
}

tn_status pjrt_executable_output_element_types(PJRT_Executable_OutputElementTypes_Args *args) {
    args->output_types = args->executable->results.types;
    args->num_output_types = args->executable->results.count;
    return NULL;
}

tn_status pjrt_executable_output_dimensions(PJRT_Executable_OutputDimensions_Args *args) {
    args->num_outputs = args->executable->results.count;
    args->dims = args->executable->results.extents;
    args->dim_sizes = args->executable->results.ranks;
    return NULL;
}

tn_status pjrt_executable_output_memory_kinds(PJRT_Executable_OutputMemoryKinds_Args *args) {
    args->num_outputs = args->executable->results.count;
    args->memory_kinds = args->executable->results.memory_kinds;
    args->memory_kind_sizes = args->executable->results.memory_kind_sizes;
    return NULL;
}

/* The API has -1 for a size that is not known. */
tn_status pjrt_executable_size_of_generated_code_in_bytes(
    PJRT_Executable_SizeOfGeneratedCodeInBytes_Args *args) {
    args->size_in_bytes = -1;
    return NULL;
}

tn_status pjrt_executable_get_cost_analysis(PJRT_Executable_GetCostAnalysis_Args *args) {
    args->properties = args->executable->costs;
    args->num_properties = sizeof(args->executable->costs) / sizeof(PJRT_NamedValue);
    return NULL;
}

tn_status
pjrt_executable_get_compiled_memory_stats(PJRT_Executable_GetCompiledMemoryStats_Args *args) {
    const PJRT_Executable *executable = args->executable;
    *args = (PJRT_Executable_GetCompiledMemoryStats_Args){
        .struct_size = args->struct_size,
        .extension_start = args->extension_start,
        .executable = args->executable,
        .argument_size_in_bytes = (int64_t)executable->argument_bytes,
        .output_size_in_bytes = (int64_t)executable->result_bytes,
        .alias_size_in_bytes = (int64_t)executable->donated_bytes,
        .temp_size_in_bytes = (int64_t)executable->report.activation_bytes,
        .peak_memory_in_bytes = (int64_t)executable->report.peak_bytes,
        .total_size_in_bytes = (int64_t)executable->report.peak_bytes,
    };
    return NULL;
}

tn_status pjrt_executable_optimized_program(PJRT_Executable_OptimizedProgram_Args *args) {
    (void)args;
    return tn_status_new(TN_UNSUPPORTED,
                         "Tenon makes no HLO; TENON_DUMP=DIR writes the program after each pass");
}

tn_status pjrt_executable_serialize(PJRT_Executable_Serialize_Args *args) {
    (void)args;
    return tn_status_new(TN_UNSUPPORTED, "Tenon cannot serialise an executable; it keeps compiled "
                                         "kernels in TENON_CACHE_DIR");
}
