/* Reading a picture in any format that GraphicsMagick decodes by itself. */
#ifndef TENON_EXAMPLES_RESNET_PICTURE_H
#define TENON_EXAMPLES_RESNET_PICTURE_H

#include <tenon/base.h>

enum { COLOURS = 3 };

/* Red, green and blue bytes for each pixel, row by row. */
typedef struct picture {
    int64_t height;
    int64_t width;
    uint8_t *pixels;
} picture;

/* Upright, as its EXIF orientation says, and without its alpha. The caller frees the pixels. */
tn_status picture_read(const char *path, picture *out_picture);

#endif
