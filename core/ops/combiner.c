/* Named combiners, and the scalar bodies that stand for them or for any other function. */
#include "core/ops/rules.h"

#include <inttypes.h>
#include <math.h>

static const struct {
    const char *name;
    tn_op op;
    uint64_t dtypes;
} combiners[] = {
    [TN_COMBINE_SUM] = {"sum", TN_OP_ADD, TN_NUMBERS},
    [TN_COMBINE_PRODUCT] = {"product", TN_OP_MULTIPLY, TN_NUMBERS},
    [TN_COMBINE_MAX] = {"max", TN_OP_MAXIMUM, TN_ALL_DTYPES},
    [TN_COMBINE_MIN] = {"min", TN_OP_MINIMUM, TN_ALL_DTYPES},
    [TN_COMBINE_AND] = {"and", TN_OP_AND, TN_BOOLS | TN_INTEGERS},
    [TN_COMBINE_OR] = {"or", TN_OP_OR, TN_BOOLS | TN_INTEGERS},
    [TN_COMBINE_REPLACE] = {"replace", 0, TN_ALL_DTYPES},
};

static bool is_combiner(int64_t combiner) {
    return combiner >= TN_COMBINE_SUM && combiner <= TN_COMBINE_REPLACE;
}

tn_op tn_combiner_op(tn_combiner combiner) {
    return is_combiner(combiner) ? combiners[combiner].op : 0;
}

tn_value tn_combine(tn_combiner combiner, tn_value accumulator, tn_value element) {
    if (combiner == TN_COMBINE_REPLACE) {
        return element;
    }
    return tn_binary(tn_combiner_op(combiner), accumulator, element);
}

static void store_identity(tn_combiner combiner, tn_dtype dtype, void *element) {
    /* Conversion saturates, so the infinities give an integer type's limits. */
    switch (combiner) {
    case TN_COMBINE_PRODUCT:
        tn_element_set_real(dtype, element, 0, 1);
        break;
    case TN_COMBINE_MAX:
        tn_element_set_real(dtype, element, 0, dtype == TN_BOOL ? 0 : -INFINITY);
        break;
    case TN_COMBINE_MIN:
        tn_element_set_real(dtype, element, 0, INFINITY);
        break;
    case TN_COMBINE_AND:
        tn_element_set_int(dtype, element, 0, -1);
        break;
    default:
        tn_element_set_real(dtype, element, 0, 0);
    }
}

tn_value tn_combiner_identity(tn_graph *graph, tn_combiner combiner, tn_dtype dtype) {
    uint64_t element = 0;
    if (tn_dtype_size(dtype) != 0) {
        store_identity(combiner, dtype, &element);
    }
    return tn_constant(graph, dtype, TN_SCALAR, &element);
}

bool tn_combiner_is_identity(tn_combiner combiner, tn_value value) {
    const void *element = tn_value_dtype(value) ? tn_value_splat(value) : NULL;
    if (!element || combiner == TN_COMBINE_REPLACE) {
        return false;
    }
    uint64_t identity = 0;
    store_identity(combiner, value->type.dtype, &identity);
    return memcmp(element, &identity, tn_dtype_size(value->type.dtype)) == 0;
}

bool tn_rule_combiner(const tn_node *node, tn_dtype dtype, bool may_replace) {
    int64_t combiner = tn_node_int(node, "combiner");
    if (!is_combiner(combiner) || (combiner == TN_COMBINE_REPLACE && !may_replace)) {
        return tn_rule_fail(node, "%" PRId64 " is not a combiner of this op", combiner);
    }
    return tn_dtype_in(dtype, combiners[combiner].dtypes) ||
           tn_rule_fail(node, "the combiner \"%s\" does not apply to %s", combiners[combiner].name,
                        tn_dtype_name(dtype));
}

tn_combiner tn_sample_combiner(tn_sampler *sampler) {
    tn_combiner choices[TN_COMBINE_REPLACE];
    int64_t count = 0;
    for (tn_combiner combiner = TN_COMBINE_SUM; combiner < TN_COMBINE_REPLACE; combiner++) {
        if (tn_dtype_in(sampler->dtype, combiners[combiner].dtypes)) {
            choices[count++] = combiner;
        }
    }
    return choices[sampler->integer(sampler, 0, count - 1)];
}

tn_domain tn_combiner_domain(tn_combiner combiner, tn_dtype dtype) {
    if (tn_dtype_is_float(dtype) && combiner == TN_COMBINE_PRODUCT) {
        return (tn_domain){.low = 0.97, .high = 1.03, .strict = true};
    }
    if (tn_dtype_is_float(dtype) && combiner == TN_COMBINE_SUM) {
        return (tn_domain){.low = -2, .high = 2};
    }
    return (tn_domain){0};
}

static size_t declared_parameter_count(const tn_block *body) {
    return body->parameters.count - body->captures.count;
}

static bool check_scalar(const tn_node *node, const char *kind, size_t number, tn_value value,
                         tn_value like) {
    if (value->type.rank != 0) {
        return tn_rule_fail(node, "the body's %s %zu is not a scalar", kind, number);
    }
    return !like || value->type.dtype == like->type.dtype ||
           tn_rule_fail(node, "the body's %s %zu is %s instead of %s", kind, number,
                        tn_dtype_name(value->type.dtype), tn_dtype_name(like->type.dtype));
}

bool tn_rule_scalar_body(const tn_node *node, const tn_block *body, const tn_value *parameters,
                         size_t parameter_count, size_t repeats, const tn_value *results,
                         size_t result_count) {
    size_t declared = declared_parameter_count(body);
    if (declared != parameter_count * repeats || body->results.count != result_count) {
        return tn_rule_fail(node,
                            "the body has %zu parameters and %zu results instead of %zu and %zu",
                            declared, body->results.count, parameter_count * repeats, result_count);
    }
    for (size_t i = 0; i < declared; i++) {
        if (!check_scalar(node, "parameter", i, body->parameters.items[i],
                          parameters[i % parameter_count])) {
            return false;
        }
    }
    for (size_t i = 0; i < result_count; i++) {
        if (!check_scalar(node, "result", i, body->results.items[i], results ? results[i] : NULL)) {
            return false;
        }
    }
    return true;
}

/* Looks through ops that leave a scalar as it is, with which exporters litter their bodies. */
static tn_value scalar_source(tn_value value) {
    for (;;) {
        tn_op op = value->node->def->number;
        bool may_be_identity = op == TN_OP_RESHAPE || op == TN_OP_BROADCAST || op == TN_OP_CONVERT;
        if (!may_be_identity || value->node->operands[0]->type.dtype != value->type.dtype) {
            return value;
        }
        value = value->node->operands[0];
    }
}

tn_combiner tn_block_combiner(const tn_block *body) {
    if (!body || body->parameters.count != 2 || body->captures.count != 0 ||
        body->results.count != 1 || body->has_effects) {
        return 0;
    }
    tn_value accumulator = body->parameters.items[0];
    tn_value element = body->parameters.items[1];
    tn_value result = scalar_source(body->results.items[0]);
    if (result == element) {
        return TN_COMBINE_REPLACE;
    }
    if (result->node->operand_count != 2) {
        return 0;
    }
    tn_value first = scalar_source(result->node->operands[0]);
    tn_value second = scalar_source(result->node->operands[1]);
    if (!(first == accumulator && second == element) &&
        !(first == element && second == accumulator)) {
        return 0;
    }
    tn_op op = result->node->def->number;
    if (result->type.dtype == TN_BOOL && (op == TN_OP_ADD || op == TN_OP_MULTIPLY)) {
        return op == TN_OP_ADD ? TN_COMBINE_OR : TN_COMBINE_AND;
    }
    for (tn_combiner combiner = TN_COMBINE_SUM; combiner < TN_COMBINE_REPLACE; combiner++) {
        if (combiners[combiner].op == op) {
            return combiner;
        }
    }
    return 0;
}
