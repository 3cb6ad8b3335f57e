#include "core/device/store.h"

#include "core/base/hash.h"
#include "core/base/status.h"
#include "core/base/text.h"

#include <inttypes.h>

/* A name stays in the index for good; its entry is in `order` only while it has a value. */
typedef struct entry {
    const char *name;
    void *value;
} entry;

typedef struct table {
    tn_index index;
    TN_VECTOR(entry *) order;
} table;

struct tn_store {
    tn_arena arena;
    tn_device *device;
    table tensors;
    table metadata; /* the values are strings */
};

static bool has_name(const void *item, const void *name) {
    return strcmp(((const entry *)item)->name, name) == 0;
}

static entry *find_entry(const table *entries, const char *name) {
    return tn_index_find(&entries->index, tn_hash_bytes(0, name, strlen(name)), has_name, name);
}

static void *find_value(const table *entries, const char *name) {
    const entry *found = name ? find_entry(entries, name) : NULL;
    return found ? found->value : NULL;
}

/* Makes the allocations that setting `name` needs, with room for `more` new entries in all. */
static bool reserve(tn_arena *arena, table *entries, const char *name, size_t more) {
    while (entries->order.capacity < entries->order.count + more) {
        if (!tn_vector_grow(arena, &entries->order.items, &entries->order.capacity,
                            sizeof(entry *))) {
            return false;
        }
    }
    if (find_entry(entries, name)) {
        return true;
    }
    entry *added = TN_NEW(arena, entry, 1);
    if (!added) {
        return false;
    }
    added->name = tn_arena_text(arena, name);
    return added->name &&
           tn_index_add(&entries->index, arena, tn_hash_bytes(0, name, strlen(name)), added);
}

/* Gives a reserved name its value and returns the old one. */
static void *exchange(table *entries, const char *name, void *value) {
    entry *found = find_entry(entries, name);
    void *old = found->value;
    if (!old) {
        entries->order.items[entries->order.count++] = found;
    }
    found->value = value;
    return old;
}

static void *take_out(table *entries, const char *name) {
    entry *found = name ? find_entry(entries, name) : NULL;
    if (!found || !found->value) {
        return NULL;
    }
    size_t kept = 0;
    for (size_t i = 0; i < entries->order.count; i++) {
        if (entries->order.items[i] != found) {
            entries->order.items[kept++] = entries->order.items[i];
        }
    }
    entries->order.count = kept;
    void *old = found->value;
    found->value = NULL;
    return old;
}

tn_status tn_store_new(tn_device *device, tn_store **out_store) {
    *out_store = NULL;
    if (!device) {
        return tn_status_new(TN_INVALID, "a store needs a device");
    }
    *out_store = tn_allocate(1, sizeof(tn_store));
    if (!*out_store) {
        return tn_out_of_memory();
    }
    (*out_store)->device = tn_device_retain(device);
    return NULL;
}

void tn_store_free(tn_store *store) {
    if (!store) {
        return;
    }
    for (size_t i = 0; i < store->tensors.order.count; i++) {
        tn_tensor_release(store->tensors.order.items[i]->value);
    }
    for (size_t i = 0; i < store->metadata.order.count; i++) {
        tn_free(store->metadata.order.items[i]->value);
    }
    tn_device_release(store->device);
    tn_arena_free(&store->arena);
    tn_free(store);
}

tn_device *tn_store_device(const tn_store *store) {
    return store->device;
}

size_t tn_store_count(const tn_store *store) {
    return store->tensors.order.count;
}

const char *tn_store_name(const tn_store *store, size_t index) {
    return index < tn_store_count(store) ? store->tensors.order.items[index]->name : NULL;
}

tn_tensor *tn_store_tensor(const tn_store *store, size_t index) {
    return index < tn_store_count(store) ? store->tensors.order.items[index]->value : NULL;
}

tn_tensor *tn_store_find(const tn_store *store, const char *name) {
    return store ? find_value(&store->tensors, name) : NULL;
}

tn_status tn_store_put(tn_store *store, const char *name, tn_tensor *tensor) {
    if (!store || !name || !tensor) {
        return tn_status_new(TN_INVALID, "tn_store_put needs a store, a name and a tensor");
    }
    if (tn_tensor_device(tensor) != store->device) {
        return tn_status_new(TN_INVALID, "tensor '%s' is on %s, but the store is on %s", name,
                             tn_device_name(tn_tensor_device(tensor)),
                             tn_device_name(store->device));
    }
    if (!reserve(&store->arena, &store->tensors, name, 1)) {
        return tn_out_of_memory();
    }
    tn_tensor_release(exchange(&store->tensors, name, tn_tensor_retain(tensor)));
    return NULL;
}

void tn_store_remove(tn_store *store, const char *name) {
    tn_tensor_release(take_out(&store->tensors, name));
}

static void format_type(tn_text *text, tn_dtype dtype, const int64_t *shape, size_t rank) {
    tn_text_format(text, "%s[", tn_dtype_name(dtype));
    for (size_t axis = 0; axis < rank; axis++) {
        tn_text_format(text, "%s%" PRId64, axis ? "," : "", shape[axis]);
    }
    tn_text_format(text, "]");
}

tn_status tn_store_expect(const char *name, const tn_tensor *tensor, tn_dtype dtype,
                          const int64_t *shape, size_t rank) {
    if (tn_tensor_dtype(tensor) == dtype && tn_tensor_rank(tensor) == rank &&
        (rank == 0 || memcmp(tn_tensor_shape(tensor), shape, rank * sizeof *shape) == 0)) {
        return NULL;
    }
    tn_text text = {0};
    format_type(&text, tn_tensor_dtype(tensor), tn_tensor_shape(tensor), tn_tensor_rank(tensor));
    tn_text_format(&text, ", not ");
    format_type(&text, dtype, shape, rank);
    tn_status status =
        tn_status_new(TN_INVALID, "the store's tensor '%s' is %s", name, tn_text_string(&text));
    tn_text_free(&text);
    return status;
}

static tn_status fill_tensor(tn_tensor *tensor, tn_store_filler fill, void *context) {
    if (!fill || tn_device_describe(tn_tensor_device(tensor))->flags & TN_DEVICE_NO_DATA) {
        return NULL;
    }
    void *elements = tn_allocate(tn_tensor_bytes(tensor), 1);
    if (!elements) {
        return tn_out_of_memory();
    }
    fill(tn_tensor_dtype(tensor), elements, (size_t)tn_tensor_count(tensor), context);
    tn_status status = tn_tensor_write(tensor, elements, tn_tensor_bytes(tensor));
    tn_free(elements);
    return status;
}

tn_status tn_store_ensure(tn_store *store, const char *name, tn_dtype dtype, const int64_t *shape,
                          size_t rank, tn_store_filler fill, void *context,
                          tn_tensor **out_tensor) {
    *out_tensor = NULL;
    if (!store || !name) {
        return tn_status_new(TN_INVALID, "tn_store_ensure needs a store and a name");
    }
    tn_tensor *tensor = tn_store_find(store, name);
    if (tensor) {
        TN_TRY(tn_store_expect(name, tensor, dtype, shape, rank));
        *out_tensor = tensor;
        return NULL;
    }
    tn_status status = tn_tensor_new(store->device, dtype, shape, rank, NULL, &tensor);
    if (status) {
        return tn_status_prefix(status, "tensor '%s'", name);
    }
    status = fill_tensor(tensor, fill, context);
    if (!status) {
        status = tn_store_put(store, name, tensor);
    }
    *out_tensor = status ? NULL : tensor;
    tn_tensor_release(tensor);
    return status;
}

tn_status tn_store_set_metadata(tn_store *store, const char *key, const char *value) {
    if (!store || !key) {
        return tn_status_new(TN_INVALID, "metadata needs a store and a key");
    }
    if (!value) {
        tn_free(take_out(&store->metadata, key));
        return NULL;
    }
    char *copy = reserve(&store->arena, &store->metadata, key, 1) ? tn_duplicate(value) : NULL;
    if (!copy) {
        return tn_out_of_memory();
    }
    tn_free(exchange(&store->metadata, key, copy));
    return NULL;
}

const char *tn_store_metadata(const tn_store *store, const char *key) {
    return find_value(&store->metadata, key);
}

size_t tn_store_metadata_count(const tn_store *store) {
    return store->metadata.order.count;
}

const char *tn_store_metadata_key(const tn_store *store, size_t index) {
    return index < store->metadata.order.count ? store->metadata.order.items[index]->name : NULL;
}

static bool reserve_all(tn_arena *arena, table *target, const table *source) {
    for (size_t i = 0; i < source->order.count; i++) {
        if (!reserve(arena, target, source->order.items[i]->name, source->order.count)) {
            return false;
        }
    }
    return true;
}

tn_status tn_store_reserve(tn_store *store, const tn_store *source) {
    bool reserved = reserve_all(&store->arena, &store->tensors, &source->tensors) &&
                    reserve_all(&store->arena, &store->metadata, &source->metadata);
    return reserved ? NULL : tn_out_of_memory();
}

void tn_store_absorb(tn_store *store, tn_store *source) {
    for (size_t i = 0; i < source->tensors.order.count; i++) {
        entry *moved = source->tensors.order.items[i];
        tn_tensor_release(exchange(&store->tensors, moved->name, moved->value));
        moved->value = NULL;
    }
    for (size_t i = 0; i < source->metadata.order.count; i++) {
        entry *moved = source->metadata.order.items[i];
        tn_free(exchange(&store->metadata, moved->name, moved->value));
        moved->value = NULL;
    }
    source->tensors.order.count = 0;
    source->metadata.order.count = 0;
}
