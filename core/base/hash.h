/* Hashing, and an index from hashes to items that the caller compares. */
#ifndef TENON_CORE_BASE_HASH_H
#define TENON_CORE_BASE_HASH_H

#include "core/base/memory.h"

static inline uint64_t tn_hash_word(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15) + 1;
    return hash ^ hash >> 32;
}

uint64_t tn_hash_bytes(uint64_t hash, const void *bytes, size_t length);

/* Zeroed, it is empty. Its memory comes from an arena. */
typedef struct tn_index {
    struct tn_index_slot *slots;
    size_t count;
    size_t capacity;
} tn_index;

typedef bool (*tn_index_match)(const void *item, const void *key);

/* The item with this hash that matches `key`, or NULL. */
void *tn_index_find(const tn_index *index, uint64_t hash, tn_index_match match, const void *key);
/* `item` is not NULL. False when memory has run out. */
bool tn_index_add(tn_index *index, tn_arena *arena, uint64_t hash, void *item);

#endif
