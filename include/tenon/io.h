/* Files: tensors as safetensors and .npy, programs as StableHLO text or bytecode.
 *
 * A file that cannot be opened, read or written is TN_IO_ERROR; one with wrong contents is
 * TN_INVALID. Saving is atomic: after a crash or on a full disk the path holds the old file. */
#ifndef TENON_IO_H
#define TENON_IO_H

#include <tenon/store.h>

TN_BEGIN_DECLARATIONS

/* ---- Tensors ---- */

/* Gives the name that a tensor has on the other side, or NULL to leave it out. The result is copied
 * at once, so it may be `name`, a part of it, or text in `context`. */
typedef const char *(*tn_renamer)(const char *name, void *context);

typedef struct tn_save_options {
    uint32_t size;
    tn_dtype float_dtype; /* the type of floats in the file; 0 keeps each one's own */
    const char *prefix;   /* only names that start with this are saved */
    tn_renamer rename;    /* from the store's name to the file's */
    void *context;
} tn_save_options;

/* Writes the store's tensors and metadata as a safetensors file. The metadata gains the format's
 * version, "tenon.version", and, unless it has that key, "format": "pt" for Hugging Face's tools.
 *
 * In saving and in loading, `float_dtype` does not apply to an optimiser's state, and a finite
 * element that a conversion would make infinite is an error. So is a `prefix` that no name has. */
TN_EXPORT TN_MUST_USE tn_status tn_store_save(const tn_store *store, const char *path,
                                              const tn_save_options *options);

typedef struct tn_load_options {
    uint32_t size;
    tn_dtype float_dtype; /* floats new to the store get this type; 0 keeps the file's */
    const char *prefix;   /* only tensors whose name in the store starts with this are loaded */
    tn_renamer rename;    /* from the file's name to the store's */
    void *context;
    bool existing_only; /* leave out what the store does not have yet */
    bool require_all;   /* refuse a file that lacks any of the store's tensors under `prefix` */
} tn_load_options;

/* Adds a file's tensors and metadata to the store. `path` is a safetensors file, the JSON index of
 * a sharded one, or a folder with model.safetensors or model.safetensors.index.json.
 *
 * A tensor that the store already has is overwritten in place, so compiled programs see the new
 * values. The shapes must be equal, and so must the types unless both are floats. A failed load
 * changes nothing. On a device that holds no data only the header is read. */
TN_EXPORT TN_MUST_USE tn_status tn_store_load(tn_store *store, const char *path,
                                              const tn_load_options *options);

/* NumPy's format, versions 1 to 3, in C or Fortran order and either byte order. It has no bf16:
 * loading takes the type V2 for that, as JAX does, and saving refuses it. */
TN_EXPORT TN_MUST_USE tn_status tn_npy_load(tn_device *device, const char *path,
                                            tn_tensor **out_tensor);
TN_EXPORT TN_MUST_USE tn_status tn_npy_save(const tn_tensor *tensor, const char *path);

/* ---- Programs ---- */

/* A parsed StableHLO program. It never changes, so any thread may use it. Its entry is the function
 * @main, or else its only function. */
typedef struct tn_module tn_module;

/* `text` is StableHLO's text or its portable bytecode, and the module does not keep it. Errors read
 * "NAME:LINE:COLUMN: cause" for the one and "NAME: byte OFFSET: cause" for the other. */
TN_EXPORT TN_MUST_USE tn_status tn_module_parse(const char *name, const char *text, size_t length,
                                                tn_module **out_module);
TN_EXPORT TN_MUST_USE tn_status tn_module_load(const char *path, tn_module **out_module);
/* Graphs that it was recorded in stay valid. */
TN_EXPORT void tn_module_free(tn_module *module);
/* The newest version of StableHLO whose bytecode is read: major, minor and patch. */
TN_EXPORT void tn_stablehlo_version(int64_t out_version[3]);

/* The name that the module gives itself, such as "jit_step"; empty if it has none. */
TN_EXPORT const char *tn_module_name(const tn_module *module);
/* A tuple counts as its elements, in order. */
TN_EXPORT size_t tn_module_argument_count(const tn_module *module);
TN_EXPORT size_t tn_module_result_count(const tn_module *module);
/* The declared type of an argument. An extent written `?` is -1. */
TN_EXPORT tn_dtype tn_module_argument_dtype(const tn_module *module, size_t index);
TN_EXPORT size_t tn_module_argument_rank(const tn_module *module, size_t index);
TN_EXPORT const int64_t *tn_module_argument_shape(const tn_module *module, size_t index);
/* A token, which only orders effects, is passed and returned as a bool tensor of shape [0]. */
TN_EXPORT bool tn_module_argument_is_token(const tn_module *module, size_t index);
TN_EXPORT bool tn_module_result_is_token(const tn_module *module, size_t index);
/* Whether the program says that its caller gives up this argument: it has `tf.aliasing_output` or
 * `jax.buffer_donor`. Recording does not act on this; tn_donate does. */
TN_EXPORT bool tn_module_argument_is_donated(const tn_module *module, size_t index);
/* The result that may take a donated argument's memory, or -1: the one that it names, or else the
 * first that is free. It has the argument's declared type, and no other argument has it. */
TN_EXPORT int64_t tn_module_argument_alias(const tn_module *module, size_t index);

/* Records the entry function on `arguments`, which may be any values of the declared types; NULL
 * with a count of 0 makes an input of each, named arg0, arg1 and so on. The results are ordinary
 * values, to compile, differentiate or build on. `check` ops become assertions. A count that is not
 * the function's fails the graph, as does an op that breaks its shape rule, with its place in the
 * program.
 *
 * A derivative is that of the program as written. JAX leaves stop_gradient and custom rules out of
 * its text, so export jax.grad(f) to get JAX's own. */
TN_EXPORT void tn_module_call(tn_graph *graph, const tn_module *module, const tn_value *arguments,
                              size_t argument_count, tn_value *out_results, size_t result_count);

typedef struct tn_stablehlo_options {
    uint32_t size;
    /* Write Tenon's own ops as their decompositions and leave out assertions, which gives StableHLO
     * that other tools read. Run-time extents are then refused. */
    bool decompose;
} tn_stablehlo_options;

/* Text with a function @main that computes `outputs`. Its arguments are the graph's inputs and then
 * the variables that it uses, in the order of recording; assignments are not written. Free the text
 * with tn_stablehlo_free. */
TN_EXPORT TN_MUST_USE tn_status tn_stablehlo_write(tn_graph *graph, const tn_value *outputs,
                                                   size_t count,
                                                   const tn_stablehlo_options *options,
                                                   char **out_text);
TN_EXPORT void tn_stablehlo_free(char *text);
TN_EXPORT TN_MUST_USE tn_status tn_stablehlo_save(tn_graph *graph, const tn_value *outputs,
                                                  size_t count, const tn_stablehlo_options *options,
                                                  const char *path);

TN_END_DECLARATIONS

#endif
