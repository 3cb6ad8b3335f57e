/* Statuses, element types, shapes and logging. */
#ifndef TENON_BASE_H
#define TENON_BASE_H

#include <stdbool.h>
#include <tenon/backend.h>

/* TN_LIST is two arguments: a pointer to the listed items, each evaluated once, and their number.
 * TN_OPTIONS is a pointer to a struct with its size and the designated fields set, as in
 * TN_OPTIONS(tn_loss_options, .label_smoothing = 0.1). A struct whose size is 0 is refused. In C++
 * both last until the end of the statement, and designated fields need C++20. */
#ifdef __cplusplus
#define TN_BEGIN_DECLARATIONS extern "C" {
#define TN_END_DECLARATIONS }
#define TN_LIST(type, ...)                                                                         \
    tn_temporary<type>::items({__VA_ARGS__}), sizeof(tn_temporary<type>::count({__VA_ARGS__}))
#define TN_OPTIONS(type, ...) tn_temporary<type>::items({{.size = sizeof(type), __VA_ARGS__}})
extern "C++" template <class Item> struct tn_temporary {
    template <size_t Count> static const Item *items(const Item (&list)[Count]) {
        return list;
    }
    template <size_t Count> static char (&count(const Item (&list)[Count]))[Count];
};
#else
#define TN_BEGIN_DECLARATIONS
#define TN_END_DECLARATIONS
#define TN_LIST(type, ...) (const type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define TN_OPTIONS(type, ...) (&(const type){.size = sizeof(type), __VA_ARGS__})
#endif

/* Shapes and lists of axes travel as a pointer and a count. */
#define TN_SHAPE(...) TN_LIST(int64_t, __VA_ARGS__)
#define TN_AXES(...) TN_LIST(int64_t, __VA_ARGS__)
#define TN_SCALAR NULL, 0

#if defined(__GNUC__)
#define TN_MUST_USE __attribute__((warn_unused_result))
#else
#define TN_MUST_USE
#endif

TN_BEGIN_DECLARATIONS

/* NULL is success. Anything else is an error that its receiver owns and frees. */
typedef struct tn_error *tn_status;

TN_EXPORT tn_code tn_status_code(tn_status status);
/* Valid until the status is freed. */
TN_EXPORT const char *tn_status_message(tn_status status);
TN_EXPORT void tn_status_free(tn_status status);
/* An error of the caller's own, for callbacks. Never NULL, even with no memory left. */
TN_EXPORT TN_MUST_USE tn_status tn_status_new(tn_code code, const char *format, ...)
    TN_PRINTF(2, 3);

/* Returns a failed status from the enclosing function. */
#define TN_TRY(expression)                                                                         \
    do {                                                                                           \
        tn_status tn_try_status = (expression);                                                    \
        if (tn_try_status) {                                                                       \
            return tn_try_status;                                                                  \
        }                                                                                          \
    } while (0)

TN_EXPORT const char *tn_version(void);

/* "f32", "bool" and so on; "?" for an unknown type. */
TN_EXPORT const char *tn_dtype_name(tn_dtype dtype);
/* 0 for an unknown name. */
TN_EXPORT tn_dtype tn_dtype_parse(const char *name);

/* Converts `count` elements in host memory, as the convert op does. */
TN_EXPORT void tn_convert_elements(tn_dtype from, const void *source, tn_dtype to, void *target,
                                   size_t count);

/* Sends messages up to `level` to `callback`, which any thread may call, in place of what TENON_LOG
 * asks for. NULL restores that. */
typedef void (*tn_log_callback)(tn_log_level level, const char *message, void *context);
TN_EXPORT void tn_set_log(tn_log_level level, tn_log_callback callback, void *context);

/* An option that an environment variable decides unless the caller does. */
typedef int32_t tn_switch;
enum { TN_DEFAULT = 0, TN_ON = 1, TN_OFF = 2 };

TN_END_DECLARATIONS

#endif
