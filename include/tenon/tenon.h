/* The whole public API. */
#ifndef TENON_TENON_H
#define TENON_TENON_H

#include <tenon/autodiff.h>
#include <tenon/base.h>
#include <tenon/batch.h>
#include <tenon/collective.h>
#include <tenon/communicator.h>
#include <tenon/control.h>
#include <tenon/custom.h>
#include <tenon/device.h>
#include <tenon/dlpack.h>
#include <tenon/flow.h>
#include <tenon/graph.h>
#include <tenon/head.h>
#include <tenon/host.h>
#include <tenon/indexing.h>
#include <tenon/io.h>
#include <tenon/loss.h>
#include <tenon/nn.h>
#include <tenon/ops.h>
#include <tenon/optim.h>
#include <tenon/program.h>
#include <tenon/random.h>
#include <tenon/store.h>

#endif
