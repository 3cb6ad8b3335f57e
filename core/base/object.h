/* A counted reference. It is the first member of whatever a graph or a program must keep alive. */
#ifndef TENON_CORE_BASE_OBJECT_H
#define TENON_CORE_BASE_OBJECT_H

#include <stdatomic.h>

typedef struct tn_object {
    atomic_long references;
    void (*destroy)(struct tn_object *object);
} tn_object;

static inline void tn_object_init(tn_object *object, void (*destroy)(tn_object *)) {
    atomic_init(&object->references, 1);
    object->destroy = destroy;
}

static inline void tn_object_retain(tn_object *object) {
    atomic_fetch_add_explicit(&object->references, 1, memory_order_relaxed);
}

static inline void tn_object_release(tn_object *object) {
    if (atomic_fetch_sub_explicit(&object->references, 1, memory_order_acq_rel) == 1) {
        object->destroy(object);
    }
}

#endif
