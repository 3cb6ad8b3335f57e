#include "backends/kit/sort/sort.h"

#include "backends/kit/sort/problem.h"

/* Workgroups are numbered in 32 bits, and a row has at least one. */
#define MOST_ROWS (INT64_C(1) << 26)
#define MOST_ELEMENTS (INT64_C(1) << 38)

static tn_sort_array array_of(const tn_view *view, tn_argument start) {
    return (tn_sort_array){start, (int32_t)tn_dtype_size(view->dtype)};
}

static tn_sort_problem problem_of(const tn_call *call) {
    const tn_view *first = call->operands[0];
    int32_t axis =
        call->op == TN_OP_SORT ? (int32_t)tn_call_int(call, "dimension") : first->rank - 1;
    tn_sort_problem problem = {
        .call = call,
        .rows = tn_view_count(first) / first->shape[axis],
        .length = first->shape[axis],
        .inner = 1,
        .kept = call->results[0]->shape[axis],
        .comparator = tn_call_body(call, "body"),
        .dtype = first->dtype,
        .descends = tn_call_int(call, "descending"),
        .is_total = tn_call_int(call, "total_order"),
        .keys = array_of(first, tn_region_of(call, 0).start),
    };
    for (int32_t later = axis + 1; later < first->rank; later++) {
        problem.inner *= first->shape[later];
    }
    if (problem.comparator) {
        return problem;
    }
    int32_t gives_keys = tn_call_int(call, "keys") != 0;
    if (gives_keys) {
        problem.sorted_keys = array_of(first, tn_sort_result(0));
    }
    if (call->operand_count > 1) {
        problem.payload = array_of(call->operands[1], tn_region_of(call, 1).start);
    }
    if (call->result_count > gives_keys) {
        problem.carried = array_of(call->results[gives_keys], tn_sort_result(gives_keys));
    }
    return problem;
}

static bool are_usable(const tn_view *const *views, int32_t count) {
    for (int32_t i = 0; i < count; i++) {
        if (tn_dtype_size(views[i]->dtype) == 0 || !tn_view_is_dense(views[i])) {
            return false;
        }
    }
    return true;
}

bool tn_sort_supports(const tn_dialect *dialect, const tn_call *call) {
    if (dialect->largest_workgroup < TN_SORT_THREADS ||
        !are_usable(call->operands, call->operand_count) ||
        !are_usable(call->results, call->result_count) ||
        (call->op == TN_OP_SORT && !tn_sort_can_compare(dialect, call))) {
        return false;
    }
    tn_sort_problem problem = problem_of(call);
    int64_t longest = tn_sort_longest_tile(dialect, &problem);
    return longest > 0 && problem.length <= INT32_MAX &&
           problem.rows <= (problem.length <= longest ? INT32_MAX : MOST_ROWS) &&
           problem.rows * problem.length <= MOST_ELEMENTS;
}

static void add_stages(tn_template *stages, const tn_sort_problem *problem) {
    if (problem->comparator || problem->length <= tn_sort_longest_tile(stages->dialect, problem)) {
        tn_sort_add_merges(stages, problem);
    } else {
        tn_sort_add_radix_passes(stages, problem);
    }
}

bool tn_sort_generate(const tn_dialect *dialect, const tn_call *call, uint64_t *may_alias,
                      tn_generated *out_generated) {
    tn_template stages = tn_template_begin(dialect, call);
    tn_sort_problem problem = problem_of(call);
    /* Only the first radix pass reads the keys. If it is not the last, it writes scratch memory. */
    if (may_alias && problem.sorted_keys.bytes > 1) {
        may_alias[0] = 1;
    }
    add_stages(&stages, &problem);
    return tn_template_end(&stages, out_generated);
}

bool tn_sort_scatter_indices(const tn_dialect *dialect, const tn_call *call,
                             tn_generated *out_generated) {
    const tn_view *indices = call->operands[1];
    int64_t height = call->results[0]->shape[0];
    int64_t count = indices->shape[0];
    tn_template stages = tn_template_begin(dialect, call);
    tn_argument rows = tn_sort_scratch(&stages, count * (8 + 4));
    tn_argument places = {TN_ARGUMENT_SCRATCH, 0, rows.value + (uint64_t)count * 8};
    tn_sort_problem problem = {
        .call = call,
        .rows = 1,
        .length = count,
        .inner = 1,
        .kept = count,
        .dtype = height <= UINT32_MAX ? TN_U32 : TN_U64,
        .keys = array_of(indices, tn_region_of(call, 1).start),
        .sorted_keys = {rows, 8},
        .carried = {places, 4},
        .height = height,
        .index_stride = indices->strides[0],
    };
    add_stages(&stages, &problem);
    return tn_template_end(&stages, out_generated);
}
