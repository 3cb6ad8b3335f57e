/* timm's ResNets, for inference. */
#ifndef TENON_EXAMPLES_RESNET_MODEL_H
#define TENON_EXAMPLES_RESNET_MODEL_H

#include "examples/common/config.h"

#include <tenon/store.h>

enum { STAGES = 4 };

/* What a model's name says. Its widths and groups are those of its weights. */
typedef struct resnet_architecture {
    const char *name;
    int blocks[STAGES];
    bool has_bottlenecks;
    /* Three small convolutions in the stem, and shortcuts that average before they project. */
    bool is_variant_d;
} resnet_architecture;

/* Refuses by name what is not implemented. */
tn_status resnet_identify(config file, const resnet_architecture **out_architecture);
/* Loads the folder's weights as f32. */
tn_status resnet_load(const char *folder, tn_store *weights);
/* The logits [N, classes] of images [N, 3, H, W]. A weight that is missing, or that the
 * architecture does not use, fails the graph. */
tn_value resnet_logits(const resnet_architecture *architecture, const tn_store *weights,
                       tn_value images);

#endif
