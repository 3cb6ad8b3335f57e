/* The whole public API. */
#ifndef TENON_TENON_H
#define TENON_TENON_H

#include <tenon/base.h>
#include <tenon/device.h>
#include <tenon/graph.h>
#include <tenon/io.h>
#include <tenon/indexing.h>
#include <tenon/loss.h>
#include <tenon/nn.h>
#include <tenon/ops.h>
#include <tenon/optim.h>
#include <tenon/program.h>
#include <tenon/store.h>
#include <tenon/random.h>

#endif
