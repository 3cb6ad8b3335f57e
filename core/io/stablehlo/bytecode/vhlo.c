/* From the versioned ops of VHLO to those of StableHLO.
 *
 * A file gives an op's attributes without names, in alphabetical order, and defaults included. A
 * version of an op never changes, so a new release of StableHLO only adds rows here. */
#include "core/io/stablehlo/bytecode/decoder.h"

#include <stdio.h>

#define ACCURACY BC_NAMES("result_accuracy")
#define BATCH_NORM BC_NAMES("epsilon", "feature_index")
#define COMPOSITE BC_NAMES("composite_attributes", "decomposition", "name", "version")
#define CONVOLUTION_LAYOUT                                                                         \
    "batch_group_count", "feature_group_count", "input_batch_dimension",                           \
        "input_feature_dimension", "input_spatial_dimensions", "kernel_input_feature_dimension",   \
        "kernel_output_feature_dimension", "kernel_spatial_dimensions", "lhs_dilation",            \
        "output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"
#define CONVOLUTION_WINDOW "precision_config", "rhs_dilation", "window_reversal", "window_strides"
#define CUSTOM_CALL                                                                                \
    "api_version", "backend_config", "call_target_name", "called_computations", "has_side_effect", \
        "operand_layouts", "output_operand_aliases", "result_layouts"
#define DOT_DIMENSIONS                                                                             \
    "lhs_batching_dimensions", "lhs_component_count", "lhs_contracting_dimensions",                \
        "lhs_precision_type", "num_primitive_operations", "precision_config",                      \
        "rhs_batching_dimensions", "rhs_component_count", "rhs_contracting_dimensions",            \
        "rhs_precision_type"
#define GATHER "collapsed_slice_dims", "index_vector_dim", "indices_are_sorted", "offset_dims"
#define GROUP "channel_id", "replica_groups"
#define ALL_GATHER BC_NAMES("all_gather_dim", GROUP, "use_global_device_ids")
#define ALL_TO_ALL                                                                                 \
    BC_NAMES("channel_id", "concat_dimension", "replica_groups", "split_count", "split_dimension")
#define TRANSFER "channel_id", "channel_type", "is_host_transfer"

/* The first version of any other op has no attribute. */
static const struct {
    const char *name;
    const char *const *properties;
} versions[] = {
    {"all_gather_v1", ALL_GATHER},
    {"all_gather_v2", ALL_GATHER},
    {"all_reduce_v1", BC_NAMES(GROUP, "use_global_device_ids")},
    {"all_reduce_v2", BC_NAMES(GROUP, "use_global_device_ids")},
    {"all_to_all_v1", ALL_TO_ALL},
    {"all_to_all_v2", ALL_TO_ALL},
    {"batch_norm_grad_v1", BATCH_NORM},
    {"batch_norm_inference_v1", BATCH_NORM},
    {"batch_norm_training_v1", BATCH_NORM},
    {"broadcast_in_dim_v1", BC_NAMES("broadcast_dimensions")},
    {"broadcast_v1", BC_NAMES("broadcast_sizes")},
    {"call_v1", BC_NAMES("callee")},
    {"cbrt_v2", ACCURACY},
    {"collective_broadcast_v1", BC_NAMES(GROUP)},
    {"collective_broadcast_v2", BC_NAMES("channel_id", "has_dynamic_root", "replica_groups")},
    {"collective_permute_v1", BC_NAMES("channel_id", "source_target_pairs")},
    {"compare_v1", BC_NAMES("compare_type", "comparison_direction")},
    {"composite_v1", COMPOSITE},
    {"composite_v2", COMPOSITE},
    {"concatenate_v1", BC_NAMES("dimension")},
    {"constant_v1", BC_NAMES("value")},
    {"convolution_v1", BC_NAMES(CONVOLUTION_LAYOUT, "padding", CONVOLUTION_WINDOW)},
    {"cosine_v2", ACCURACY},
    {"custom_call_v1", BC_NAMES(CUSTOM_CALL)},
    {"custom_call_v2", BC_NAMES(CUSTOM_CALL, "result_tilings")},
    {"dot_general_v1",
     BC_NAMES("lhs_batching_dimensions", "lhs_contracting_dimensions", "precision_config",
              "rhs_batching_dimensions", "rhs_contracting_dimensions")},
    {"dot_general_v2",
     BC_NAMES("accumulation_type", "allow_imprecise_accumulation", DOT_DIMENSIONS)},
    {"dot_general_v3", BC_NAMES("accumulation_type", "allow_imprecise_accumulation",
                                "block_scaling_config", DOT_DIMENSIONS, "sparsity_config")},
    {"dot_v1", BC_NAMES("precision_config")},
    {"dynamic_broadcast_in_dim_v1", BC_NAMES("broadcast_dimensions", "known_expanding_dimensions",
                                             "known_nonexpanding_dimensions")},
    {"dynamic_conv_v1", BC_NAMES(CONVOLUTION_LAYOUT, "padding", CONVOLUTION_WINDOW)},
    {"dynamic_conv_v2", BC_NAMES(CONVOLUTION_LAYOUT, CONVOLUTION_WINDOW)},
    {"dynamic_gather_v1", BC_NAMES(GATHER, "start_index_map")},
    {"dynamic_gather_v2",
     BC_NAMES(GATHER, "operand_batching_dims", "start_index_map", "start_indices_batching_dims")},
    {"dynamic_iota_v1", BC_NAMES("iota_dimension")},
    {"dynamic_slice_v1", BC_NAMES("slice_sizes")},
    {"exp2_v1", ACCURACY},
    {"exponential_minus_one_v2", ACCURACY},
    {"exponential_v2", ACCURACY},
    {"func_v1", BC_NAMES("arg_attrs", "function_type", "res_attrs", "sym_name", "sym_visibility")},
    {"gather_v1", BC_NAMES(GATHER, "slice_sizes", "start_index_map")},
    {"gather_v2", BC_NAMES(GATHER, "operand_batching_dims", "slice_sizes", "start_index_map",
                           "start_indices_batching_dims")},
    {"get_dimension_size_v1", BC_NAMES("dimension")},
    {"get_tuple_element_v1", BC_NAMES("index")},
    {"iota_v1", BC_NAMES("iota_dimension")},
    {"log2_v1", ACCURACY},
    {"log_plus_one_v2", ACCURACY},
    {"log_v2", ACCURACY},
    {"logistic_v2", ACCURACY},
    {"map_v1", BC_NAMES("dimensions")},
    {"pad_v1", BC_NAMES("edge_padding_high", "edge_padding_low", "interior_padding")},
    {"recv_v1", BC_NAMES(TRANSFER)},
    {"recv_v2", BC_NAMES(TRANSFER, "source_target_pairs")},
    {"reduce_precision_v1", BC_NAMES("exponent_bits", "mantissa_bits")},
    {"reduce_scatter_v1", BC_NAMES(GROUP, "scatter_dimension", "use_global_device_ids")},
    {"reduce_v1", BC_NAMES("dimensions")},
    {"reduce_window_v1", BC_NAMES("base_dilations", "padding", "window_dilations",
                                  "window_dimensions", "window_strides")},
    {"reverse_v1", BC_NAMES("dimensions")},
    {"rng_bit_generator_v1", BC_NAMES("rng_algorithm")},
    {"rng_v1", BC_NAMES("rng_distribution")},
    {"rsqrt_v2", ACCURACY},
    {"scatter_v1",
     BC_NAMES("index_vector_dim", "indices_are_sorted", "inserted_window_dims",
              "scatter_dims_to_operand_dims", "unique_indices", "update_window_dims")},
    {"scatter_v2",
     BC_NAMES("index_vector_dim", "indices_are_sorted", "input_batching_dims",
              "inserted_window_dims", "scatter_dims_to_operand_dims",
              "scatter_indices_batching_dims", "unique_indices", "update_window_dims")},
    {"select_and_scatter_v1", BC_NAMES("padding", "window_dimensions", "window_strides")},
    {"send_v1", BC_NAMES(TRANSFER)},
    {"send_v2", BC_NAMES(TRANSFER, "source_target_pairs")},
    {"sine_v2", ACCURACY},
    {"slice_v1", BC_NAMES("limit_indices", "start_indices", "strides")},
    {"sort_v1", BC_NAMES("dimension", "is_stable")},
    {"sqrt_v2", ACCURACY},
    {"tan_v2", ACCURACY},
    {"tanh_v2", ACCURACY},
    {"transpose_v1", BC_NAMES("permutation")},
};

static const char *const no_properties[] = {NULL};

static const char *const *find_properties(const bc_op_name *name) {
    static const char *const value[] = {"value", NULL};
    static const char *const mesh[] = {"mesh", NULL};
    if (name->dialect != BC_VHLO) {
        return hlo_word_is(name->name, "constant") ? value
               : hlo_word_is(name->name, "mesh")   ? mesh
                                                   : no_properties;
    }
    for (size_t i = 0; i < TN_COUNT_OF(versions); i++) {
        if (hlo_word_is(name->name, versions[i].name)) {
            return versions[i].properties;
        }
    }
    size_t length = name->name.length;
    bool is_first = length > 3 && memcmp(name->name.start + length - 3, "_v1", 3) == 0;
    return is_first ? no_properties : NULL;
}

bool tn_bc_resolve(bc_op_name *name, const bc_cursor *at, bool is_in_function) {
    name->properties = name->properties ? name->properties : find_properties(name);
    if (name->opcode || (name->properties && !is_in_function)) {
        return true;
    }
    hlo_word dialect = name->dialect_name;
    hlo_word op = name->name;
    if (name->dialect == BC_VHLO && name->properties) {
        op.length -= strlen("_v1");
        const char *owner = hlo_word_is(op, "call") ? "func" : "stablehlo";
        dialect = (hlo_word){owner, strlen(owner)};
    } else if (name->dialect == BC_FOREIGN || !name->properties) {
        return tn_hlo_fail(at->file->tree, tn_bc_place(at), "unknown or unsupported op '%.*s.%.*s'",
                           HLO_SHOW(dialect), HLO_SHOW(op));
    }
    char text[200];
    snprintf(text, sizeof text, "%.*s.%.*s", HLO_SHOW(dialect), HLO_SHOW(op));
    name->opcode = tn_hlo_opcode(at->file->tree, (hlo_word){text, strlen(text)}, tn_bc_place(at));
    return name->opcode != NULL;
}

/* Lists the two axes that are not spatial, and then the others. */
static bool add_layout(hlo_builder *tree, hlo_op *op, const char *name, const char *const *parts) {
    hlo_literal list = {.name = name, .kind = HLO_LIST};
    for (; *parts; parts++) {
        const hlo_literal *part = tn_hlo_find(&op->attributes, *parts);
        if (!HLO_PUSH(tree, &list.items, part ? *part : (hlo_literal){0})) {
            return false;
        }
    }
    return HLO_PUSH(tree, &op->attributes, list);
}

/* Whether it is a list that text leaves out, since each entry has its default. */
static bool is_default(const hlo_literal *attribute) {
    static const struct {
        const char *name;
        int64_t entry;
    } defaults[] = {
        {"base_dilations", 1},   {"lhs_dilation", 1},    {"padding", 0},        {"rhs_dilation", 1},
        {"window_dilations", 1}, {"window_reversal", 0}, {"window_strides", 1},
    };
    const hlo_dense *list = &attribute->dense;
    for (size_t i = 0; attribute->kind == HLO_DENSE && i < TN_COUNT_OF(defaults); i++) {
        if (strcmp(attribute->name, defaults[i].name) != 0) {
            continue;
        }
        size_t count = list->splat ? 1 : (size_t)tn_type_count(*list->type);
        bool is_plain = count <= (size_t)2 * TN_MAX_RANK;
        for (size_t j = 0; is_plain && j < count; j++) {
            is_plain = tn_element_int(list->type->dtype, list->bytes, j) == defaults[i].entry;
        }
        return is_plain;
    }
    return false;
}

bool tn_bc_convert_attributes(hlo_builder *tree, hlo_op *op) {
    size_t kept = 0;
    for (size_t i = 0; i < op->attributes.count; i++) {
        op->attributes.items[kept] = op->attributes.items[i];
        kept += !is_default(&op->attributes.items[i]);
    }
    op->attributes.count = kept;
    if (tn_hlo_find(&op->attributes, "accumulation_type")) {
        return HLO_PUSH(tree, &op->attributes, (hlo_literal){.name = "algorithm"});
    }
    return !tn_hlo_find(&op->attributes, "input_batch_dimension") ||
           (add_layout(tree, op, "input_dimensions",
                       BC_NAMES("input_batch_dimension", "input_feature_dimension",
                                "input_spatial_dimensions")) &&
            add_layout(tree, op, "kernel_dimensions",
                       BC_NAMES("kernel_output_feature_dimension", "kernel_input_feature_dimension",
                                "kernel_spatial_dimensions")) &&
            add_layout(tree, op, "output_dimensions",
                       BC_NAMES("output_batch_dimension", "output_feature_dimension",
                                "output_spatial_dimensions")));
}
