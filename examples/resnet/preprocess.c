/* The model's published accuracy is for Pillow's scaling, so the arithmetic here is the same: one
 * pass along the rows and one down the columns, each rounded to bytes, with weights of 22 bits. */
#include "examples/resnet/preprocess.h"

#include <math.h>
#include <stdlib.h>

enum { LARGEST_SIDE = 4096, WEIGHT_BITS = 22 };

static tn_status read_colours(config file, const char *key, double least, double *out_values) {
    const json_t *list = json_object_get(file.members, key);
    for (size_t i = 0; i < COLOURS; i++) {
        const json_t *item = json_array_get(list, i);
        out_values[i] = json_number_value(item);
        if (json_array_size(list) != COLOURS || !json_is_number(item) || out_values[i] < least) {
            return config_refuse(file, key, least > 0 ? "three numbers above 0" : "three numbers");
        }
    }
    return NULL;
}

/* Whether the member is the second of two words. */
static tn_status read_choice(config file, const char *key, const char *usual, const char *other,
                             bool *out_is_other) {
    const char *word = usual;
    TN_TRY(config_text(file, key, &word));
    *out_is_other = strcmp(word, other) == 0;
    if (*out_is_other || strcmp(word, usual) == 0) {
        return NULL;
    }
    return tn_status_new(TN_INVALID,
                         "%s: \"%s\" is \"%.80s\", but this example implements only %s and %s",
                         file.name, key, word, usual, other);
}

tn_status preprocessing_read(config file, preprocessing *out_steps) {
    const config steps = {file.name, json_object_get(file.members, "pretrained_cfg")};
    if (!json_is_object(steps.members)) {
        return config_refuse(file, "pretrained_cfg", "an object");
    }
    json_int_t colours, height, width;
    if (json_unpack(json_object_get(steps.members, "input_size"), "[III!]", &colours, &height,
                    &width) != 0 ||
        colours != COLOURS || height != width || height < 1 || height > LARGEST_SIDE) {
        return config_refuse(steps, "input_size", "[3, N, N] with N up to 4096");
    }
    *out_steps = (preprocessing){.side = height, .crop_fraction = 0.875};
    bool is_linear;
    TN_TRY(read_choice(steps, "interpolation", "bicubic", "bilinear", &is_linear));
    out_steps->is_cubic = !is_linear;
    TN_TRY(read_choice(steps, "crop_mode", "center", "squash", &out_steps->squashes));
    TN_TRY(config_number(steps, "crop_pct", (interval){0.01, 1, "a number from 0.01 to 1"},
                         &out_steps->crop_fraction));
    TN_TRY(read_colours(steps, "mean", -DBL_MAX, out_steps->mean));
    return read_colours(steps, "std", DBL_MIN, out_steps->deviation);
}

/* The tent, or Keys's cubic with a = -1/2. */
static double filter_at(bool is_cubic, double x) {
    x = fabs(x);
    if (!is_cubic) {
        return fmax(1 - x, 0);
    }
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

/* One axis, of which only the middle `side` of `scaled` positions are wanted. */
typedef struct scaling {
    int64_t extent;
    int64_t scaled;
    int64_t side;
    bool is_cubic;
    bool runs_down;
} scaling;

/* Fills `out_weights` for one wanted position, and returns how many there are. When a picture
 * shrinks the filter widens, so that every pixel counts. */
static int64_t weigh(const scaling *axis, int64_t position, int64_t *out_first,
                     int32_t *out_weights) {
    const double ratio = (double)axis->extent / (double)axis->scaled;
    const double width = fmax(ratio, 1);
    const double reach = (axis->is_cubic ? 2 : 1) * width;
    const double cropped = nearbyint((double)(axis->scaled - axis->side) / 2);
    const double centre = (cropped + (double)position + 0.5) * ratio;
    *out_first = (int64_t)fmax(centre - reach + 0.5, 0);
    const int64_t count = (int64_t)fmin(centre + reach + 0.5, (double)axis->extent) - *out_first;
    const double start = (double)*out_first + 0.5 - centre;
    double total = 0;
    for (int64_t i = 0; i < count; i++) {
        total += filter_at(axis->is_cubic, (start + (double)i) / width);
    }
    for (int64_t i = 0; i < count; i++) {
        const double share = filter_at(axis->is_cubic, (start + (double)i) / width) / total;
        out_weights[i] = (int32_t)lround(ldexp(share, WEIGHT_BITS));
    }
    return count;
}

static uint8_t mix(const uint8_t *levels, int64_t step, const int32_t *weights, int64_t count) {
    int64_t sum = 1 << (WEIGHT_BITS - 1);
    for (int64_t i = 0; i < count; i++) {
        sum += (int64_t)levels[i * step] * weights[i];
    }
    sum = sum < 0 ? 0 : sum >> WEIGHT_BITS;
    return (uint8_t)(sum > UINT8_MAX ? UINT8_MAX : sum);
}

/* The result has no pixels if the source has none, or if memory has run out. */
static picture scale(const scaling *axis, picture source) {
    const bool down = axis->runs_down;
    picture result = {down ? axis->side : source.height, down ? source.width : axis->side, NULL};
    int32_t *weights = source.pixels ? malloc((size_t)axis->extent * sizeof *weights) : NULL;
    result.pixels = weights ? malloc((size_t)(result.height * result.width * COLOURS)) : NULL;
    for (int64_t position = 0; result.pixels && position < axis->side; position++) {
        int64_t first;
        const int64_t count = weigh(axis, position, &first, weights);
        for (int64_t line = 0; line < (down ? source.width : source.height); line++) {
            const int64_t from = down ? first * source.width + line : line * source.width + first;
            const int64_t to =
                down ? position * result.width + line : line * result.width + position;
            for (int64_t colour = 0; colour < COLOURS; colour++) {
                result.pixels[to * COLOURS + colour] =
                    mix(source.pixels + from * COLOURS + colour,
                        COLOURS * (down ? source.width : 1), weights, count);
            }
        }
    }
    free(weights);
    return result;
}

static scaling scaling_of(const preprocessing *steps, const picture *source, bool runs_down) {
    const int64_t extent = runs_down ? source->height : source->width;
    const int64_t other = runs_down ? source->width : source->height;
    const int64_t least = (int64_t)floor((double)steps->side / steps->crop_fraction);
    const int64_t scaled = extent > other && !steps->squashes ? least * extent / other : least;
    return (scaling){extent, scaled, steps->side, steps->is_cubic, runs_down};
}

tn_status preprocess(const preprocessing *steps, const picture *source, float *out_input) {
    const scaling across = scaling_of(steps, source, false);
    const scaling down = scaling_of(steps, source, true);
    /* The order shows in the rounding. This is Pillow 13's. */
    const int64_t lost_rows = down.extent - down.scaled;
    const bool starts_down = lost_rows > 0 && lost_rows > 2 * (across.extent - across.scaled);
    const picture halfway = scale(starts_down ? &down : &across, *source);
    uint8_t *square = scale(starts_down ? &across : &down, halfway).pixels;
    free(halfway.pixels);
    if (!square) {
        return out_of_memory();
    }
    const int64_t pixels = steps->side * steps->side;
    for (int64_t colour = 0; colour < COLOURS; colour++) {
        for (int64_t pixel = 0; pixel < pixels; pixel++) {
            const double level = square[pixel * COLOURS + colour] / (double)UINT8_MAX;
            *out_input++ = (float)((level - steps->mean[colour]) / steps->deviation[colour]);
        }
    }
    free(square);
    return NULL;
}
