/* The parts of the random ops that StableHLO's generators are made from too. */
#ifndef TENON_CORE_OPS_NN_RANDOM_H
#define TENON_CORE_OPS_NN_RANDOM_H

#include "core/graph/graph.h"

#define TN_FRESH_KEY "tenon.fresh_key"

/* Encrypts the two i32 words of `block` in place. */
void tn_threefry(tn_value key, tn_value block[2]);
/* A key that differs each time that it is evaluated in a process. The host makes it. */
tn_value tn_fresh_key(tn_graph *graph);

#endif
