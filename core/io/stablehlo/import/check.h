/* Checking a program's inputs, and judging its `check` ops on the host, where a failure can show
 * its values. */
#ifndef TENON_CORE_IO_STABLEHLO_IMPORT_CHECK_H
#define TENON_CORE_IO_STABLEHLO_IMPORT_CHECK_H

#include "core/io/stablehlo/tree/syntax.h"

typedef enum tn_check_kind {
    TN_CHECK_EQUAL,
    TN_CHECK_NEAR,  /* within `most` */
    TN_CHECK_CLOSE, /* from `least` to `most` ULPs apart */
} tn_check_kind;

typedef struct tn_check {
    tn_check_kind kind;
    const char *label; /* "FILE:LINE:COLUMN: NAME" */
    double least;
    double most;
    tn_value actual;
    tn_value expected;
} tn_check;

/* The graph owns the items. */
typedef TN_VECTOR(tn_check) tn_checks;

/* tn_module_call, but checks go to `checks` for the caller to compute and judge. Only one inside a
 * loop or a branch becomes an assertion. */
void tn_module_call_checked(tn_graph *graph, const tn_module *module, const tn_value *arguments,
                            tn_value *out_results, tn_checks *checks);

/* An error with the argument's place in the text unless `tensor`, which may be NULL, fits it. */
tn_status tn_module_accept(const tn_module *module, size_t index, const tn_tensor *tensor);

/* A data error, with the first wrong index and both values, unless the check holds. */
tn_status tn_check_judge(const tn_check *check, const tn_tensor *actual, const tn_tensor *expected);
/* Whether this error comes from a check, judged on the host or as an assertion. */
bool tn_check_failed(tn_status status);

#endif
