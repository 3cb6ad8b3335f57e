/* A store: named tensors on one device, such as a model's weights and its optimiser's state.
 *
 * Graphs that take their variables from one store share them. Entries keep the order in which they
 * were added. Several threads may read a store while none changes it. */
#ifndef TENON_STORE_H
#define TENON_STORE_H

#include <tenon/graph.h>

TN_BEGIN_DECLARATIONS

typedef struct tn_store tn_store;

TN_EXPORT TN_MUST_USE tn_status tn_store_new(tn_device *device, tn_store **out_store);
/* Graphs and programs keep the tensors that they use. */
TN_EXPORT void tn_store_free(tn_store *store);
TN_EXPORT tn_device *tn_store_device(const tn_store *store);

/* Names and tensors are borrowed: they are valid until their entry is replaced or removed. An index
 * past the end, or an unknown name, gives NULL. */
TN_EXPORT size_t tn_store_count(const tn_store *store);
TN_EXPORT const char *tn_store_name(const tn_store *store, size_t index);
TN_EXPORT tn_tensor *tn_store_tensor(const tn_store *store, size_t index);
TN_EXPORT tn_tensor *tn_store_find(const tn_store *store, const char *name);

/* Takes a reference to a tensor on the store's device. An entry of that name is replaced and keeps
 * its place; programs compiled before go on using the old tensor. */
TN_EXPORT TN_MUST_USE tn_status tn_store_put(tn_store *store, const char *name, tn_tensor *tensor);
/* Does nothing for an unknown name. */
TN_EXPORT void tn_store_remove(tn_store *store, const char *name);

/* Fills `count` elements of a new tensor, in host memory that starts as zeros. */
typedef void (*tn_store_filler)(tn_dtype dtype, void *elements, size_t count, void *context);

/* The tensor of that name, which must have this type and shape. If there is none it is added, with
 * zeros or what `fill` gives; a device that holds no data never calls `fill`. */
TN_EXPORT TN_MUST_USE tn_status tn_store_ensure(tn_store *store, const char *name, tn_dtype dtype,
                                                const int64_t *shape, size_t rank,
                                                tn_store_filler fill, void *context,
                                                tn_tensor **out_tensor);

/* The entry as a variable of `graph`. An unknown name fails the graph. */
TN_EXPORT tn_value tn_store_variable(tn_graph *graph, const tn_store *store, const char *name);

/* Text that is saved and loaded with the tensors. Both strings are copied; a NULL value removes the
 * key. What is returned is valid until that key changes, and NULL if there is none. */
TN_EXPORT TN_MUST_USE tn_status tn_store_set_metadata(tn_store *store, const char *key,
                                                      const char *value);
TN_EXPORT const char *tn_store_metadata(const tn_store *store, const char *key);
TN_EXPORT size_t tn_store_metadata_count(const tn_store *store);
TN_EXPORT const char *tn_store_metadata_key(const tn_store *store, size_t index);

TN_END_DECLARATIONS

#endif
