/* Checking each kernel of a running program against the reference, on the same operands.
 *
 * This looks for wrong kernels, not for lost bits, which the conformance suite measures: a float
 * may differ by the square root of its type's rounding, relative to the result's largest element.
 */
#include "core/base/status.h"
#include "core/runtime/execute.h"
#include "core/runtime/reproducer.h"

#include <inttypes.h>
#include <math.h>

static tn_status run_reference(tn_device *reference, const tn_call *checked, tn_mirror *mirrors,
                               tn_arena *arena, bool *out_is_checked) {
    const tn_call_maker maker = {.arena = arena, .device = reference};
    tn_call call = *checked;
    tn_call *copy = tn_call_new(&maker, call.op, call.name, (size_t)call.operand_count,
                                (size_t)call.result_count);
    tn_prepared prepared = {.size = sizeof(prepared),
                            .may_alias = TN_NEW(arena, uint64_t, (size_t)call.result_count)};
    if (arena->failed) {
        return tn_out_of_memory();
    }
    for (int32_t i = 0; i < call.operand_count + call.result_count; i++) {
        tn_call_views(copy)[i] = mirrors[i].view;
    }
    call.operands = copy->operands;
    call.results = copy->results;
    *copy = call;
    tn_step step = {.call = copy, .kernel = tn_call_find_kernel(reference, copy)};
    *out_is_checked = step.kernel != NULL;
    if (!step.kernel) {
        return NULL;
    }
    if (step.kernel->prepare) {
        TN_TRY(
            tn_device_status(reference, step.kernel->prepare(reference->handle, copy, &prepared)));
    }
    step.state = prepared.state;
    copy->scratch = tn_arena_allocate(arena, prepared.scratch_bytes, 1);
    copy->scratch_offset = 0;
    tn_status status = copy->scratch ? tn_launch(reference, &step) : tn_out_of_memory();
    if (step.kernel->release) {
        step.kernel->release(reference->handle, step.state);
    }
    return status;
}

static double largest_magnitude(const tn_view *view) {
    double largest = 0;
    for (int64_t i = 0, count = tn_view_count(view); i < count; i++) {
        double value = fabs(tn_element_real(view->dtype, tn_mirror_element(view, i), 0));
        largest = isfinite(value) ? fmax(largest, value) : largest;
    }
    return largest;
}

static double tolerance_of(tn_dtype dtype) {
    static const int bits[] = {[TN_F16] = 11, [TN_BF16] = 8, [TN_F32] = 24, [TN_F64] = 53};
    return sqrt(ldexp(1, -bits[dtype]));
}

/* The scale of a result that is zero but for rounding is that of the operands which cancelled. */
static double slack_of(const tn_call *call, const tn_mirror *mirrors, int32_t result,
                       const tn_view *expected) {
    if (!tn_dtype_is_float(expected->dtype)) {
        return 0;
    }
    double tolerance = tolerance_of(expected->dtype);
    double floor = 0;
    tn_member own = tn_call_member(call, result);
    for (int32_t i = own.first_operand; i < own.end_operand; i++) {
        if (tn_dtype_is_float(mirrors[i].view.dtype)) {
            tolerance = fmax(tolerance, tolerance_of(mirrors[i].view.dtype));
            floor = fmax(floor, largest_magnitude(&mirrors[i].view));
        }
    }
    tolerance = tn_call_int(call, "tf32") ? tolerance_of(TN_F16) : tolerance;
    return tolerance * (largest_magnitude(expected) + 16 * tolerance * fmin(floor, 1));
}

static tn_status compare(const tn_view *actual, const tn_view *expected, double slack,
                         int32_t result) {
    tn_dtype dtype = expected->dtype;
    for (int64_t i = 0, count = tn_view_count(expected); i < count; i++) {
        double got = tn_element_real(dtype, tn_mirror_element(actual, i), 0);
        double wanted = tn_element_real(dtype, tn_mirror_element(expected, i), 0);
        bool is_close = tn_dtype_is_float(dtype) &&
                        (fabs(got - wanted) <= slack || (isnan(got) && isnan(wanted)));
        if (!is_close && memcmp(tn_mirror_element(actual, i), tn_mirror_element(expected, i),
                                tn_dtype_size(dtype)) != 0) {
            return tn_status_new(TN_INTERNAL,
                                 "element %" PRId64 " of result %d is %.9g, but the reference "
                                 "gives %.9g (allowed: %.3g)",
                                 i, result, got, wanted, slack);
        }
    }
    return NULL;
}

static tn_status with_reproducer(tn_status divergence, tn_device *device, const tn_call *call,
                                 const tn_mirror *operands) {
    tn_text command = {0};
    tn_status problem = tn_write_reproducer(device, call, operands, &command);
    tn_status status =
        tn_status_new(TN_INTERNAL, "%s\n  %s: %s", tn_status_message(divergence),
                      problem ? "no reproducer" : "to repeat it",
                      problem ? tn_status_message(problem) : tn_text_string(&command));
    tn_status_free(divergence);
    tn_status_free(problem);
    tn_text_free(&command);
    return status;
}

static tn_status verify(tn_device *device, const tn_step *step, tn_arena *arena) {
    const tn_call *call = step->call;
    tn_device *reference = NULL;
    tn_mirror *before = NULL;
    tn_mirror *expected = NULL;
    tn_mirror *actual = NULL;
    bool is_checked = false;
    TN_TRY(tn_device_reference(device, &reference));
    TN_TRY(tn_mirror_views(device, step->call, arena, &expected));
    /* The reference overwrites a scatter's table. */
    before = expected;
    TN_TRY(tn_call_target(call) >= 0 ? tn_mirror_views(device, step->call, arena, &before) : NULL);
    TN_TRY(run_reference(reference, step->call, expected, arena, &is_checked));
    TN_TRY(device->trace_file ? tn_launch_traced(device, step) : tn_launch(device, step));
    if (!is_checked) {
        tn_log_message(TN_LOG_WARNING, "the reference cannot verify %s", call->name);
        return NULL;
    }
    TN_TRY(tn_mirror_views(device, step->call, arena, &actual));
    tn_status status = NULL;
    for (int32_t i = 0; !status && i < call->result_count; i++) {
        const tn_view *wanted = &expected[call->operand_count + i].view;
        status = compare(&actual[call->operand_count + i].view, wanted,
                         slack_of(call, before, i, wanted), i);
    }
    return status ? with_reproducer(status, device, call, before) : NULL;
}

tn_status tn_launch_verified(tn_device *device, const tn_step *step) {
    tn_arena arena = {0};
    tn_status status = verify(device, step, &arena);
    tn_arena_free(&arena);
    if (status) {
        tn_text text = {0};
        tn_step_format(step, &text);
        status =
            tn_status_prefix(status, "verifying %s on %s", tn_text_string(&text), device->name);
        tn_text_free(&text);
    }
    return status;
}
