/* From a picture to a model's input, as timm's evaluation does it. */
#ifndef TENON_EXAMPLES_RESNET_PREPROCESS_H
#define TENON_EXAMPLES_RESNET_PREPROCESS_H

#include "examples/common/config.h"
#include "examples/resnet/picture.h"

typedef struct preprocessing {
    int64_t side; /* of the input, which is square */
    double crop_fraction;
    bool squashes; /* scales both sides alike, instead of keeping the proportions */
    bool is_cubic;
    double mean[COLOURS];
    double deviation[COLOURS];
} preprocessing;

/* From the member "pretrained_cfg" of config.json. */
tn_status preprocessing_read(config file, preprocessing *out_steps);
/* Scales the picture, crops its centre and normalises that into `out_input` [COLOURS, side, side].
 */
tn_status preprocess(const preprocessing *steps, const picture *source, float *out_input);

#endif
