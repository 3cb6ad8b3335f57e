#include "bindings/pjrt/compile_options.h"

/* The numbers of fields, by message. */
enum { OPTIONS_BUILD = 3 };
enum { BUILD_REPLICAS = 4, BUILD_PARTITIONS = 5, BUILD_ASSIGNMENT = 9 };
enum { ASSIGNMENT_REPLICAS = 1, ASSIGNMENT_COMPUTATIONS = 2, ASSIGNMENT_DEVICES = 3 };
enum { DEVICES_IDS = 1 };

enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 };

typedef struct span {
    const uint8_t *at;
    size_t size;
} span;

static bool take_varint(span *input, uint64_t *out_number) {
    *out_number = 0;
    for (int shift = 0; shift < 64 && input->size; shift += 7) {
        uint8_t byte = *input->at++;
        input->size--;
        *out_number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            return true;
        }
    }
    return false;
}

/* A varint's value is its own bytes, so that it reads like a packed list of one. */
static bool take_value(span *input, uint64_t wire, span *out_value) {
    uint64_t size = wire == WIRE_FIXED64 ? 8 : 4;
    if (wire == WIRE_VARINT) {
        span rest = *input;
        if (!take_varint(&rest, &size)) {
            return false;
        }
        size = input->size - rest.size;
    } else if (wire == WIRE_BYTES ? !take_varint(input, &size)
                                  : wire != WIRE_FIXED64 && wire != WIRE_FIXED32) {
        return false;
    }
    if (size > input->size) {
        return false;
    }
    *out_value = (span){input->at, size};
    *input = (span){input->at + size, input->size - size};
    return true;
}

/* The first value of a field, which is empty if there is none. False if the message is damaged. */
static bool find_field(span message, uint64_t field, span *out_value) {
    while (message.size) {
        uint64_t tag = 0;
        if (!take_varint(&message, &tag) || !take_value(&message, tag & 7, out_value)) {
            return false;
        }
        if (tag >> 3 == field) {
            return true;
        }
    }
    *out_value = (span){0};
    return true;
}

/* An absent number stays as it is. */
static bool find_number(span message, uint64_t field, uint64_t *number) {
    span value;
    return find_field(message, field, &value) && (!value.size || take_varint(&value, number));
}

tn_status pjrt_read_placement(const char *bytes, size_t size, pjrt_placement *out_placement) {
    *out_placement = (pjrt_placement){.replicas = 1, .partitions = 1};
    span build;
    span assignment;
    span devices;
    uint64_t device = 0;
    if (!find_field((span){(const uint8_t *)bytes, size}, OPTIONS_BUILD, &build) ||
        !find_number(build, BUILD_REPLICAS, &out_placement->replicas) ||
        !find_number(build, BUILD_PARTITIONS, &out_placement->partitions) ||
        !find_field(build, BUILD_ASSIGNMENT, &assignment) ||
        !find_field(assignment, ASSIGNMENT_DEVICES, &devices) ||
        !find_number(devices, DEVICES_IDS, &device)) {
        return tn_status_new(TN_INVALID, "the compile options are not a protocol buffer");
    }
    out_placement->device = (int64_t)device;
    return NULL;
}

size_t pjrt_write_assignment(int device, char out_bytes[PJRT_ASSIGNMENT_BYTES]) {
    uint8_t id[5];
    uint8_t length = 0;
    for (uint32_t rest = (uint32_t)device; rest || !length; rest >>= 7) {
        id[length++] = (uint8_t)((rest & 0x7f) | (rest >> 7 ? 0x80 : 0));
    }
    const uint8_t head[][2] = {
        {ASSIGNMENT_REPLICAS << 3 | WIRE_VARINT, 1},
        {ASSIGNMENT_COMPUTATIONS << 3 | WIRE_VARINT, 1},
        {ASSIGNMENT_DEVICES << 3 | WIRE_BYTES, (uint8_t)(length + 2)},
        {DEVICES_IDS << 3 | WIRE_BYTES, length},
    };
    memcpy(out_bytes, head, sizeof(head));
    memcpy(out_bytes + sizeof(head), id, length);
    return sizeof(head) + length;
}
