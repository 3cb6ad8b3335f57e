#include "core/compile/rewrite/pattern.h"

const tn_pattern_row tn_patterns[] = {
    {TN_OP_CONVOLUTION, tn_dilate_padded_input, TN_OP_PAD},
    {TN_OP_REDUCE_WINDOW, tn_dilate_padded_window, TN_OP_PAD},
    {TN_OP_WHILE, tn_hoist_from_loop, 0},
    {TN_OP_REPEAT, tn_hoist_from_loop, 0},
    {TN_OP_SCAN, tn_hoist_from_loop, 0},
    {TN_OP_REDUCE, tn_raise_argmax, TN_OP_IOTA},
    {TN_OP_REDUCE, tn_pack_argmax, TN_OP_IOTA},
    {TN_OP_ADD, tn_raise_associative_scan, TN_OP_PAD},
    {TN_OP_ADD, tn_chain_scatters, TN_OP_SCATTER},
    {TN_OP_OR, tn_raise_associative_scan, TN_OP_PAD},
    {TN_OP_EXP, tn_raise_attention, TN_OP_SUBTRACT},
    {TN_OP_SOFTMAX, tn_raise_attention, 0},
    {TN_OP_DIVIDE, tn_raise_logistic, TN_OP_EXP},
    {TN_OP_SLICE, tn_raise_top_k, TN_OP_SORT},
    {TN_OP_SORT, tn_raise_key_sort, 0},
    {0},
};
