#include "core/base/hash.h"

struct tn_index_slot {
    uint64_t hash;
    void *item;
};

uint64_t tn_hash_bytes(uint64_t hash, const void *bytes, size_t length) {
    const unsigned char *next = bytes;
    for (; length >= sizeof(uint64_t); length -= sizeof(uint64_t), next += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, next, sizeof(word));
        hash = tn_hash_word(hash, word);
    }
    uint64_t tail = length;
    for (size_t i = 0; i < length; i++) {
        tail = tail << 8 | next[i];
    }
    return tn_hash_word(hash, tail);
}

void *tn_index_find(const tn_index *index, uint64_t hash, tn_index_match match, const void *key) {
    if (!index->capacity) {
        return NULL;
    }
    size_t mask = index->capacity - 1;
    for (size_t at = hash & mask; index->slots[at].item; at = (at + 1) & mask) {
        if (index->slots[at].hash == hash && match(index->slots[at].item, key)) {
            return index->slots[at].item;
        }
    }
    return NULL;
}

static void place(struct tn_index_slot *slots, size_t capacity, struct tn_index_slot slot) {
    size_t at = slot.hash & (capacity - 1);
    while (slots[at].item) {
        at = (at + 1) & (capacity - 1);
    }
    slots[at] = slot;
}

bool tn_index_add(tn_index *index, tn_arena *arena, uint64_t hash, void *item) {
    if (index->count * 3 >= index->capacity * 2) {
        size_t capacity = index->capacity ? index->capacity * 2 : 8;
        struct tn_index_slot *slots = TN_NEW(arena, struct tn_index_slot, capacity);
        if (!slots) {
            return false;
        }
        for (size_t i = 0; i < index->capacity; i++) {
            if (index->slots[i].item) {
                place(slots, capacity, index->slots[i]);
            }
        }
        index->slots = slots;
        index->capacity = capacity;
    }
    place(index->slots, index->capacity, (struct tn_index_slot){hash, item});
    index->count++;
    return true;
}
