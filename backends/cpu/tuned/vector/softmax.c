/* The work of attention on one row of scores, in whole blocks. A hidden key's score is -inf. */
#include "backends/cpu/tuned/vector/exponential.h"

/* Weights too small for a normal number are nothing beside the largest one. */
CPU_INLINE f32 weight_of(f32 exponent) {
    const bool vanishes = exponent < -87;
    const f32 weight = exp_normal(vanishes ? 0 : exponent);
    return vanishes ? 0 : weight;
}

static f32 scale_scores(f32 *scores, int64_t blocks, f32 scale, int32_t first, int32_t end) {
    f32 peaks[CPU_LANES];
    EACH_LANE(lane) {
        peaks[lane] = -INFINITY;
    }
    for (int32_t start = 0; start < blocks * CPU_LANES; start += CPU_LANES, scores += CPU_LANES) {
        EACH_LANE(lane) {
            const f32 scaled = scores[lane] * scale;
            const f32 score = ((lane >= first - start) & (lane < end - start)) ? scaled : -INFINITY;
            scores[lane] = score;
            peaks[lane] = score > peaks[lane] ? score : peaks[lane];
        }
    }
    f32 peak = -INFINITY;
#pragma omp simd reduction(max : peak)
    for (int lane = 0; lane < CPU_LANES; lane++) {
        peak = peaks[lane] > peak ? peaks[lane] : peak;
    }
    return peak;
}

static f32 weigh_scores(f32 *scores, int64_t blocks, f32 shift) {
    f32 sums[CPU_LANES] = {0};
    for (; blocks > 0; blocks--, scores += CPU_LANES) {
        EACH_LANE(lane) {
            scores[lane] = weight_of(scores[lane] - shift);
            sums[lane] += scores[lane];
        }
    }
    return sum_of_lanes(sums);
}

static void differentiate_scores(f32 *gradients, const f32 *weights, int64_t blocks, f32 mean,
                                 f32 scale) {
    for (; blocks > 0; blocks--, gradients += CPU_LANES, weights += CPU_LANES) {
        EACH_LANE(lane) {
            const f32 gradient = weights[lane] * (gradients[lane] - mean) * scale;
            gradients[lane] = weights[lane] == 0 ? 0 : gradient;
        }
    }
}

void ISA(cpu_fill_softmax)(cpu_loops *loops) {
    loops->scale_scores = scale_scores;
    loops->weigh_scores = weigh_scores;
    loops->differentiate_scores = differentiate_scores;
}
