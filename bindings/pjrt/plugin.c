/* The table of calls, errors, and what the plugin says of itself. */
#include "bindings/pjrt/values.h"

#include <pthread.h>
#include <tenon/io.h>

tn_status pjrt_error_destroy(PJRT_Error_Destroy_Args *args) {
    tn_status_free(args->error);
    return NULL;
}

tn_status pjrt_error_message(PJRT_Error_Message_Args *args) {
    args->message = tn_status_message(args->error);
    args->message_size = strlen(args->message);
    return NULL;
}

tn_status pjrt_error_get_code(PJRT_Error_GetCode_Args *args) {
    static const int codes[TN_INTERNAL + 1] = {
        [TN_INVALID] = PJRT_Error_Code_INVALID_ARGUMENT,
        [TN_UNSUPPORTED] = PJRT_Error_Code_UNIMPLEMENTED,
        [TN_OUT_OF_MEMORY] = PJRT_Error_Code_RESOURCE_EXHAUSTED,
        [TN_UNAVAILABLE] = PJRT_Error_Code_UNAVAILABLE,
        [TN_DATA_ERROR] = PJRT_Error_Code_FAILED_PRECONDITION,
    };
    tn_code code = tn_status_code(args->error);
    args->code = code <= TN_INTERNAL && codes[code] ? codes[code] : PJRT_Error_Code_INTERNAL;
    return NULL;
}

tn_status pjrt_plugin_initialize(PJRT_Plugin_Initialize_Args *args) {
    (void)args;
    return NULL;
}

static PJRT_Api api;
static int64_t stablehlo_version[3];
/* Makes the client write bytecode of the version that Tenon reads. */
static PJRT_NamedValue version_attribute;

tn_status pjrt_plugin_attributes(PJRT_Plugin_Attributes_Args *args) {
    args->attributes = &version_attribute;
    args->num_attributes = 1;
    return NULL;
}

static tn_status refuse(void *args) {
    (void)args;
    return tn_status_new(TN_UNSUPPORTED, "Tenon does not have this call of the PJRT API");
}

static void fill_table(void) {
    api.struct_size = offsetof(PJRT_Api, slots) + SLOT_COUNT * sizeof(pjrt_slot);
    api.pjrt_api_version = (PJRT_Api_Version){.struct_size = sizeof(PJRT_Api_Version),
                                              .major_version = PJRT_API_MAJOR,
                                              .minor_version = PJRT_API_MINOR};
    /* Callers do not test a slot for NULL. */
    for (size_t i = 0; i < SLOT_COUNT; i++) {
        api.slots[i] = (pjrt_slot)refuse;
    }
#define FILL(slot, name, function) api.slots[slot] = (pjrt_slot)pjrt_##function;
    PJRT_CALLS(FILL)

    tn_stablehlo_version(stablehlo_version);
    version_attribute = pjrt_named_integers("stablehlo_current_version", stablehlo_version, 3);
}

const PJRT_Api *GetPjrtApi(void) {
    static pthread_once_t filled = PTHREAD_ONCE_INIT;
    pthread_once(&filled, fill_table);
    return &api;
}
