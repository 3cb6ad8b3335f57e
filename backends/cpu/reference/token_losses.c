/* Cross-entropy, from ready logits or from hidden states, one token at a time. */
#include "backends/cpu/reference/kernels.h"

#include <math.h>

typedef struct criterion {
    int64_t stored;
    int64_t classes;
    int64_t ignored;
    double smoothing;
} criterion;

static criterion read_criterion(const tn_call *call, int64_t stored) {
    int64_t vocabulary = tn_call_int(call, "vocabulary");
    return (criterion){.stored = stored,
                       .classes = vocabulary > 0 ? vocabulary : stored,
                       .ignored = tn_call_int(call, "ignore_index"),
                       .smoothing = tn_call_real(call, "label_smoothing")};
}

/* The core reports a label that is no class; here it only matches none. */
static double row_loss(const criterion *rule, const double *logits, int64_t label) {
    ref_exponentials terms = ref_sum_exponentials(logits, rule->classes);
    long double loss = terms.log_sum;
    if (rule->smoothing != 1 && label >= 0 && label < rule->classes) {
        loss -= (1 - rule->smoothing) * ((long double)logits[label] - terms.peak);
    }
    for (int64_t i = 0; rule->smoothing != 0 && i < rule->classes; i++) {
        loss -= rule->smoothing * ((long double)logits[i] - terms.peak) / rule->classes;
    }
    return (double)loss;
}

/* Replaces a row of logits by `upstream` times the gradient of its loss. */
static void row_gradient(const criterion *rule, double *logits, int64_t label, double upstream) {
    ref_exponentials terms = ref_sum_exponentials(logits, rule->classes);
    for (int64_t i = 0; i < rule->stored; i++) {
        if (label == rule->ignored || i >= rule->classes) {
            logits[i] = 0;
            continue;
        }
        double target = rule->smoothing / (double)rule->classes;
        target += i == label ? 1 - rule->smoothing : 0;
        logits[i] = upstream * (exp(logits[i] - terms.peak) / terms.sum - target);
    }
}

static void write_totals(const ref_job *job, long double sum, int64_t count) {
    double total = (double)sum;
    ref_write_reals(&job->results[0], &total);
    ref_write_integers(&job->results[1], &count);
}

static bool cross_entropy_forward(ref_job *job, const criterion *rule, const double *logits,
                                  const int64_t *labels) {
    int64_t rows = ref_count(&job->operands[1]);
    double *losses = REF_NEW(job, double, rows);
    double *logsumexp = REF_NEW(job, double, rows);
    if (job->out_of_memory) {
        return false;
    }
    long double sum = 0;
    int64_t count = 0;
    for (int64_t row = 0; row < rows; row++) {
        logsumexp[row] = ref_sum_exponentials(logits + row * rule->stored, rule->classes).logsumexp;
        if (labels[row] != rule->ignored) {
            losses[row] = row_loss(rule, logits + row * rule->stored, labels[row]);
            sum += losses[row];
            count++;
        }
    }
    if (tn_call_int(job->call, "per_token")) {
        ref_write_reals(&job->results[0], losses);
        ref_write_integers(&job->results[1], &count);
    } else {
        write_totals(job, sum, count);
    }
    if (job->call->role == TN_ROLE_FORWARD) {
        ref_write_reals(&job->results[2], logsumexp);
    }
    return true;
}

bool ref_cross_entropy(ref_job *job) {
    const ref_array *operand = &job->operands[0];
    const ref_array *tokens = &job->operands[1];
    criterion rule = read_criterion(job->call, operand->shape[operand->rank - 1]);
    double *logits = ref_read_reals(job, operand);
    const int64_t *labels = ref_read_integers(job, tokens);
    if (job->out_of_memory) {
        return false;
    }
    if (job->call->role != TN_ROLE_VJP) {
        return cross_entropy_forward(job, &rule, logits, labels);
    }
    ref_array spread = ref_broadcast(ref_cotangent(job), tokens->shape, tokens->rank);
    const double *upstream = ref_read_reals(job, &spread);
    if (!upstream) {
        return false;
    }
    for (int64_t row = 0; row < ref_count(tokens); row++) {
        row_gradient(&rule, logits + row * rule.stored, labels[row], upstream[row]);
    }
    ref_write_reals(ref_gradient(job, operand), logits);
    return true;
}

/* ---- The language-model loss ---- */

enum { BOUNDARIES, BIAS, SCALE };

typedef struct language_model {
    criterion rule;
    int64_t width;
    const double *hidden;
    const double *weight;
    const double *bias;
    double *logits; /* of the current token */
    double *by_hidden;
    double *by_weight;
    double *by_bias;
} language_model;

static double loss_scale(const ref_job *job) {
    const ref_array *scale = ref_optional(job, 3, SCALE);
    return scale ? ref_real_item(scale) : 1;
}

/* The label that each position predicts. */
static const int64_t *read_targets(ref_job *job, int64_t ignored) {
    const ref_array *labels = &job->operands[2];
    const ref_array *documents = ref_optional(job, 3, BOUNDARIES);
    int64_t *targets = ref_read_integers(job, labels);
    const int64_t *boundaries = ref_read_integers(job, documents);
    if (job->out_of_memory || !tn_call_int(job->call, "shift")) {
        return targets;
    }
    int64_t count = ref_count(labels);
    for (int64_t i = 0; i < count; i++) {
        targets[i] = (i + 1) % labels->shape[labels->rank - 1] == 0 ? ignored : targets[i + 1];
    }
    for (int64_t i = 0; documents && i < documents->shape[0]; i++) {
        if (boundaries[i] > 0 && boundaries[i] <= count) {
            targets[boundaries[i] - 1] = ignored;
        }
    }
    return targets;
}

static void project(const language_model *model, int64_t token) {
    for (int64_t i = 0; i < model->rule.classes; i++) {
        long double logit = ref_dot(model->hidden + token * model->width,
                                    model->weight + i * model->width, model->width);
        model->logits[i] = (double)(model->bias ? logit + model->bias[i] : logit);
    }
}

/* Adds what the gradient in `logits` gives each operand. */
static void project_back(const language_model *model, int64_t token) {
    for (int64_t i = 0; i < model->rule.classes; i++) {
        for (int64_t j = 0; j < model->width; j++) {
            int64_t in_hidden = token * model->width + j;
            int64_t in_weight = i * model->width + j;
            model->by_hidden[in_hidden] += model->logits[i] * model->weight[in_weight];
            model->by_weight[in_weight] += model->logits[i] * model->hidden[in_hidden];
        }
        model->by_bias[i] += model->logits[i];
    }
}

/* The forward role has done the work: each residual is a gradient times the scale. */
static bool lm_loss_backward(ref_job *job) {
    const ref_array *residuals = job->operands + job->primal_operand_count + 2;
    double factor = ref_real_item(ref_cotangent(job)) / loss_scale(job);
    for (int32_t i = 0; i < job->call->result_count; i++) {
        double *gradient = ref_read_reals(job, &residuals[i]);
        if (!gradient) {
            return false;
        }
        for (int64_t left = ref_count(&residuals[i]); left > 0; left--) {
            gradient[left - 1] *= factor;
        }
        ref_write_reals(&job->results[i], gradient);
    }
    return true;
}

bool ref_lm_loss(ref_job *job) {
    if (job->call->role == TN_ROLE_VJP) {
        return lm_loss_backward(job);
    }
    bool differentiates = job->call->role == TN_ROLE_FORWARD;
    const ref_array *hidden = &job->operands[0];
    const ref_array *weight = &job->operands[1];
    const ref_array *bias = ref_optional(job, 3, BIAS);
    language_model model = {
        .rule = read_criterion(job->call, weight->shape[0]),
        .width = weight->shape[1],
        .hidden = ref_read_reals(job, hidden),
        .weight = ref_read_reals(job, weight),
        .bias = ref_read_reals(job, bias),
        .logits = REF_NEW(job, double, weight->shape[0]),
        .by_hidden = REF_NEW(job, double, differentiates ? ref_count(hidden) : 0),
        .by_weight = REF_NEW(job, double, differentiates ? ref_count(weight) : 0),
        .by_bias = REF_NEW(job, double, weight->shape[0]),
    };
    const int64_t *targets = read_targets(job, model.rule.ignored);
    if (job->out_of_memory) {
        return false;
    }
    long double sum = 0;
    int64_t count = 0;
    for (int64_t token = 0; token < ref_count(&job->operands[2]); token++) {
        if (targets[token] == model.rule.ignored) {
            continue;
        }
        project(&model, token);
        sum += row_loss(&model.rule, model.logits, targets[token]);
        count++;
        if (differentiates) {
            row_gradient(&model.rule, model.logits, targets[token], loss_scale(job));
            project_back(&model, token);
        }
    }
    write_totals(job, sum, count);
    ref_write_reals(ref_gradient(job, hidden), model.by_hidden);
    ref_write_reals(ref_gradient(job, weight), model.by_weight);
    ref_write_reals(ref_gradient(job, bias), model.by_bias);
    ref_write_reals(ref_gradient(job, ref_optional(job, 3, SCALE)), &(const double){0});
    return true;
}
