/* Numbers, sections and table entries, each checked against the bytes that are left. */
#include "core/io/stablehlo/bytecode/decoder.h"

enum { SECTION_IS_ALIGNED = 0x80, PADDING = 0xCB };

hlo_place tn_bc_place(const bc_cursor *at) {
    return (hlo_place){.column = (uint32_t)(at->next - at->file->start)};
}

bool tn_bc_damaged(const bc_cursor *at, const char *what) {
    return tn_hlo_fail(at->file->tree, tn_bc_place(at), "the bytecode is damaged: %s", what);
}

bc_cursor tn_bc_take(bc_cursor *at, uint64_t length) {
    if (length > (uint64_t)(at->end - at->next)) {
        tn_bc_damaged(at, "it ends too soon");
    }
    const uint8_t *start = at->next;
    at->next += bc_failed(at) ? 0 : length;
    return (bc_cursor){at->file, start, at->next};
}

uint8_t tn_bc_byte(bc_cursor *at) {
    bc_cursor byte = tn_bc_take(at, 1);
    return byte.next < byte.end ? *byte.next : 0;
}

/* The first byte has as many trailing zeros as bytes follow it. */
uint64_t tn_bc_number(bc_cursor *at) {
    uint8_t first = tn_bc_byte(at);
    if (first & 1) {
        return first >> 1;
    }
    unsigned extra = first ? (unsigned)__builtin_ctz(first) : 8;
    bc_cursor rest = tn_bc_take(at, extra);
    if (bc_failed(at)) {
        return 0;
    }
    uint64_t high = 0;
    memcpy(&high, rest.next, extra);
    return first ? high << (7 - extra) | (uint64_t)first >> (extra + 1) : high;
}

int64_t tn_bc_signed(bc_cursor *at) {
    uint64_t zigzag = tn_bc_number(at);
    return (int64_t)(zigzag >> 1 ^ -(zigzag & 1));
}

uint64_t tn_bc_flagged(bc_cursor *at, bool *out_flag) {
    uint64_t number = tn_bc_number(at);
    *out_flag = number & 1;
    return number >> 1;
}

size_t tn_bc_count(bc_cursor *at) {
    uint64_t count = tn_bc_number(at);
    bool fits = count <= (uint64_t)(at->end - at->next) ||
                tn_bc_damaged(at, "a list is longer than its section");
    return fits ? (size_t)count : 0;
}

bool tn_bc_within(const bc_cursor *at, uint64_t index, size_t count) {
    return !bc_failed(at) && (index < count || tn_bc_damaged(at, "an index is past its table"));
}

bc_cursor tn_bc_section(bc_cursor *at, uint8_t *out_kind) {
    uint8_t kind = tn_bc_byte(at);
    uint64_t length = tn_bc_number(at);
    uint64_t alignment = kind & SECTION_IS_ALIGNED ? tn_bc_number(at) : 1;
    while (!bc_failed(at) && (alignment == 0 || tn_bc_place(at).column % alignment != 0)) {
        if (tn_bc_byte(at) != PADDING) {
            tn_bc_damaged(at, "a section is not aligned as it says");
        }
    }
    *out_kind = kind & (uint8_t)~SECTION_IS_ALIGNED;
    return tn_bc_take(at, length);
}

bool tn_bc_finish(const bc_cursor *at) {
    return !bc_failed(at) && (at->next == at->end || tn_bc_damaged(at, "bytes are left over"));
}

/* An entry that contains itself meets the limit of depth. */
const void *tn_bc_entry(const bc_cursor *at, bc_entry *table, size_t count, uint64_t index,
                        size_t size, void (*decode)(const bc_entry *entry, void *out_decoded)) {
    bc_decoder *file = at->file;
    if (!tn_bc_within(at, index, count)) {
        return NULL;
    }
    if (table[index].decoded) {
        return table[index].decoded;
    }
    if (file->depth == HLO_MAX_NESTING) {
        tn_hlo_fail(file->tree, tn_bc_place(at), "attributes or types nest more than %d deep",
                    HLO_MAX_NESTING);
        return NULL;
    }
    void *decoded = tn_arena_allocate(&file->tree->scratch, 1, size);
    if (!decoded) {
        tn_hlo_no_memory(file->tree);
        return NULL;
    }
    file->depth++;
    decode(&table[index], decoded);
    file->depth--;
    table[index].decoded = bc_failed(at) ? NULL : decoded;
    return table[index].decoded;
}
