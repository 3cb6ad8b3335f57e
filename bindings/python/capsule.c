/* The capsules in which Python passes DLPack tensors. Their destructor cannot be written in Python,
 * because it may run while an exception is being raised or the interpreter is ending. Call these
 * with the interpreter's lock held. */
#include <dlpack/dlpack.h>
#include <tenon/base.h>

/* From Python's stable ABI. With them declared here, one build serves every interpreter. */
typedef struct PyObject PyObject;
PyObject *PyCapsule_New(void *pointer, const char *name, void (*destructor)(PyObject *capsule));
int PyCapsule_IsValid(PyObject *capsule, const char *name);
void *PyCapsule_GetPointer(PyObject *capsule, const char *name);
int PyCapsule_SetName(PyObject *capsule, const char *name);

/* A capsule that owns `managed` until someone takes it. */
TN_EXPORT PyObject *tenon_capsule_new(void *managed, bool is_versioned);
/* The tensor of that kind that is still in the capsule, or NULL. */
TN_EXPORT void *tenon_capsule_tensor(PyObject *capsule, bool is_versioned);
/* Leaves the tensor to whoever has taken it. */
TN_EXPORT void tenon_capsule_disown(PyObject *capsule, bool is_versioned);

/* How DLManagedTensorVersioned begins in every version, which older headers lack. */
typedef struct versioned_head {
    uint32_t version[2];
    void *context;
    void (*deleter)(struct versioned_head *self);
} versioned_head;

static const char *const names[] = {"dltensor", "dltensor_versioned"};
static const char *const used_names[] = {"used_dltensor", "used_dltensor_versioned"};

void *tenon_capsule_tensor(PyObject *capsule, bool is_versioned) {
    const char *name = names[is_versioned];
    return PyCapsule_IsValid(capsule, name) ? PyCapsule_GetPointer(capsule, name) : NULL;
}

static void destroy(PyObject *capsule) {
    DLManagedTensor *legacy = tenon_capsule_tensor(capsule, false);
    versioned_head *versioned = tenon_capsule_tensor(capsule, true);
    if (legacy) {
        legacy->deleter(legacy);
    }
    if (versioned) {
        versioned->deleter(versioned);
    }
}

PyObject *tenon_capsule_new(void *managed, bool is_versioned) {
    return PyCapsule_New(managed, names[is_versioned], destroy);
}

void tenon_capsule_disown(PyObject *capsule, bool is_versioned) {
    PyCapsule_SetName(capsule, used_names[is_versioned]);
}
