/* The status word. Programs set it with ordinary kernels, so a plugin knows nothing of it. */
#include "core/base/status.h"
#include "core/device/device.h"

static const int32_t no_error = 0;

tn_status tn_device_need_status_word(tn_device *device) {
    tn_status status = NULL;
    tn_device_lock(device);
    if (!device->status_word) {
        tn_buffer word = NULL;
        status = tn_device_allocate(device, sizeof(no_error), &word);
        status = status ? status : tn_device_copy_in(device, word, 0, &no_error, sizeof(no_error));
        if (status) {
            tn_device_free(device, word, sizeof(no_error));
        } else {
            device->status_word = word;
        }
    }
    tn_device_unlock(device);
    return status;
}

tn_status tn_device_message_number(tn_device *device, const char *message, int32_t *out_number) {
    tn_device_lock(device);
    size_t at = 0;
    while (at < device->messages.count && strcmp(device->messages.items[at], message) != 0) {
        at++;
    }
    if (at == device->messages.count) {
        const char *copy = tn_arena_text(&device->arena, message);
        (void)(copy && TN_PUSH(&device->arena, &device->messages, copy));
    }
    bool is_stored = at < device->messages.count;
    tn_device_unlock(device);
    *out_number = (int32_t)at + 1;
    return is_stored ? NULL : tn_out_of_memory();
}

static tn_status take_data_error(tn_device *device) {
    int32_t number = 0;
    TN_TRY(tn_device_copy_out(device, device->status_word, 0, &number, sizeof(number)));
    if (number) {
        TN_TRY(tn_device_copy_in(device, device->status_word, 0, &no_error, sizeof(no_error)));
    }
    device->status_word_may_be_set = false;
    if (number < 0 || (size_t)number > device->messages.count) {
        return tn_status_new(TN_INTERNAL, "%s: a kernel has overwritten the status word",
                             device->name);
    }
    return number ? tn_status_new(TN_DATA_ERROR, "%s", device->messages.items[number - 1]) : NULL;
}

tn_status tn_device_take_data_error(tn_device *device) {
    tn_device_lock(device);
    bool must_look = device->status_word_may_be_set && !(device->info.flags & TN_DEVICE_NO_DATA);
    tn_status status = must_look ? take_data_error(device) : NULL;
    tn_device_unlock(device);
    return status;
}
