/* The interpreter of scalar bodies. */
#ifndef TENON_REFERENCE_BODY_H
#define TENON_REFERENCE_BODY_H

#include "backends/cpu/reference/array.h"

typedef struct ref_function {
    const tn_body *body;
    ref_element *arguments; /* the captures are filled in already */
    ref_element *values;    /* one per node */
} ref_function;

/* Readies the body in attribute `name`. Each body of the op declares `declared` parameters. */
bool ref_function_init(ref_job *job, const char *name, int32_t declared,
                       ref_function *out_function);
/* Evaluates one elementwise, parameter or constant node from the values before it. */
void ref_function_step(const ref_function *function, int32_t number);
void ref_function_call(const ref_function *function);

static inline ref_element ref_function_result(const ref_function *function, int32_t number) {
    return function->values[function->body->results[number]];
}

/* Folds tuples of elements, one per result of the op, with its `combiner` or its `body`. */
typedef struct ref_reducer {
    const ref_array *results;
    int32_t count;
    ref_total total;
    ref_function function; /* has no body when there is a combiner */
    ref_element *next;     /* the tuple that the caller is about to add, in the results' types */
} ref_reducer;

bool ref_reducer_init(ref_job *job, ref_reducer *out_reducer);
/* Sets `next` to the elements at `index`; a scalar gives its one element. */
void ref_reducer_load(ref_reducer *reducer, const ref_array *arrays, const ref_index *index);
/* Starts from the elements at `index`, or with a combiner and NULL from its identity. */
void ref_reducer_start(ref_reducer *reducer, const ref_array *initial, const ref_index *index);
void ref_reducer_add(ref_reducer *reducer);
/* Stores the tuple so far in the op's results. */
void ref_reducer_store(const ref_reducer *reducer, const ref_index *index);

/* Combines updates into the op's results in place, one element at a time. */
typedef struct ref_updater {
    ref_reducer reducer;
    ref_total *totals; /* one per element, so that a float sum is rounded only once; or NULL */
} ref_updater;

bool ref_updater_init(ref_job *job, ref_updater *out_updater);
void ref_updater_add(ref_updater *updater, const ref_index *target, const ref_array *updates,
                     const ref_index *source);

#endif
