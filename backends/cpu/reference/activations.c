/* Composites that work element by element or along one axis. */
#include "backends/cpu/reference/kernels.h"

#include <math.h>

double ref_logistic(double x) {
    return ref_real_function(TN_OP_LOGISTIC, x, 0, false);
}

double ref_softplus(double x) {
    return (x > 0 ? x : 0) + log1p(exp(-fabs(x)));
}

/* The forms with 1 + erf and 1 + tanh cancel on the left; these do not. */
static double gelu(double x, bool by_tanh) {
    if (by_tanh) {
        return x * ref_logistic(2 * sqrt(M_2_PI) * (x + 0.044715 * x * x * x));
    }
    return x * (0.5 * erfc(-x * M_SQRT1_2));
}

bool ref_relu(ref_job *job) {
    const ref_array *x = &job->operands[0];
    ref_scalar_op maximum = {.op = TN_OP_MAXIMUM, .from = x->dtype, .to = x->dtype};
    ref_index index = {0};
    for (int64_t left = ref_count(x); left > 0; left--) {
        ref_set(job->results, &index, ref_apply(&maximum, (ref_element[3]){ref_get(x, &index), 0}));
        ref_advance(&index, x->shape, x->rank);
    }
    return true;
}

bool ref_activation(ref_job *job) {
    double *x = ref_read_reals(job, &job->operands[0]);
    if (!x) {
        return false;
    }
    bool by_tanh = tn_call_int(job->call, "tanh");
    int64_t count = ref_count(job->results);
    for (int64_t i = 0; i < count; i++) {
        if (job->call->op == TN_OP_GELU) {
            x[i] = gelu(x[i], by_tanh);
        } else if (job->call->op == TN_OP_SILU) {
            x[i] *= ref_logistic(x[i]);
        } else {
            x[i] = ref_softplus(x[i]);
        }
    }
    ref_write_reals(job->results, x);
    return true;
}

ref_exponentials ref_sum_exponentials(const double *x, int64_t count) {
    ref_exponentials row = {.peak = -INFINITY};
    for (int64_t i = 0; i < count; i++) {
        row.peak = x[i] > row.peak || isnan(x[i]) ? x[i] : row.peak;
    }
    long double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += exp(x[i] - row.peak);
    }
    row.sum = (double)sum;
    row.log_sum = (double)logl(sum);
    row.logsumexp = isinf(row.peak) ? row.peak : row.peak + row.log_sum;
    return row;
}

bool ref_softmax(ref_job *job) {
    int64_t axis = tn_call_int(job->call, "axis");
    ref_array rows = ref_axis_last(&job->operands[0], axis);
    ref_array result = ref_axis_last(&job->results[0], axis);
    double *x = ref_read_reals(job, &rows);
    if (!x) {
        return false;
    }
    int64_t width = job->operands[0].shape[axis];
    for (double *row = x; row < x + ref_count(&rows); row += width) {
        ref_exponentials terms = ref_sum_exponentials(row, width);
        for (int64_t i = 0; i < width; i++) {
            row[i] = job->call->op == TN_OP_SOFTMAX ? exp(row[i] - terms.peak) / terms.sum
                                                    : row[i] - terms.peak - terms.log_sum;
        }
    }
    ref_write_reals(&result, x);
    return true;
}

bool ref_logsumexp(ref_job *job) {
    int64_t axis = tn_call_int(job->call, "axis");
    int64_t width = job->operands[0].shape[axis];
    int64_t count = ref_count(job->results);
    ref_array rows = ref_axis_last(&job->operands[0], axis);
    const double *x = ref_read_reals(job, &rows);
    double *y = REF_NEW(job, double, count);
    if (!x || !y) {
        return false;
    }
    for (int64_t row = 0; row < count; row++) {
        y[row] = ref_sum_exponentials(x + row * width, width).logsumexp;
    }
    ref_write_reals(job->results, y);
    return true;
}

bool ref_linear_match(ref_job *job) {
    double *clean = ref_read_reals(job, &job->operands[0]);
    double *noise = ref_read_reals(job, &job->operands[1]);
    const double *time = ref_read_reals(job, &job->operands[2]);
    if (!clean || !noise || !time) {
        return false;
    }
    int64_t count = ref_count(job->results);
    for (int64_t i = 0; i < count; i++) {
        noise[i] -= clean[i];
        clean[i] += time[i] * noise[i];
    }
    ref_write_reals(&job->results[0], clean);
    ref_write_reals(&job->results[1], noise);
    return true;
}

bool ref_euler_step(ref_job *job) {
    double *state = ref_read_reals(job, &job->operands[0]);
    const double *velocity = ref_read_reals(job, &job->operands[1]);
    if (!state || !velocity) {
        return false;
    }
    double delta_time = job->call->operand_count > 2 ? ref_real_item(&job->operands[2])
                                                     : tn_call_real(job->call, "delta_time");
    int64_t count = ref_count(job->results);
    for (int64_t i = 0; i < count; i++) {
        state[i] += velocity[i] * delta_time;
    }
    ref_write_reals(job->results, state);
    return true;
}
