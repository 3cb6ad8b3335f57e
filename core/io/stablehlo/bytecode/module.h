/* The reader of StableHLO's portable artifacts: MLIR bytecode that holds the versioned dialect
 * VHLO.
 */
#ifndef TENON_CORE_IO_STABLEHLO_BYTECODE_MODULE_H
#define TENON_CORE_IO_STABLEHLO_BYTECODE_MODULE_H

#include "core/io/stablehlo/tree/builder.h"

/* Adds at least one function to the tree, or fails it. `bytes` start with MLIR's magic number. */
void tn_hlo_read_bytecode(hlo_builder *tree, const char *bytes, size_t length);

#endif
