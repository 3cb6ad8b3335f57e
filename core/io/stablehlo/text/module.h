/* The reader of StableHLO's text. */
#ifndef TENON_CORE_IO_STABLEHLO_TEXT_MODULE_H
#define TENON_CORE_IO_STABLEHLO_TEXT_MODULE_H

#include "core/io/stablehlo/tree/builder.h"

#define HLO_NOT_A_PROGRAM "not StableHLO text but "

/* Adds at least one function to the tree, or fails it. */
void tn_hlo_read_text(hlo_builder *tree, const char *text, size_t length);

#endif
