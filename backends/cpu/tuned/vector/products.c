/* The register kernel of f32 products. */
#include "backends/cpu/tuned/vector/isa.h"

enum { PANEL_VECTORS = VECTOR_BYTES == 64 ? 4 : 2 };

/* `rows` is a constant at each call, so that the sums stay in registers. */
CPU_INLINE void multiply_rows(const cpu_panel *panel, const int rows) {
    f32_vector sums[CPU_PANEL_ROWS][PANEL_VECTORS];
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int i = 0; i < PANEL_VECTORS; i++) {
            sums[row][i] = (f32_vector){0};
            __builtin_prefetch(panel->c + row * panel->c_stride + i * VECTOR_FLOATS, 1);
        }
    }
    const f32 *a = panel->a;
    const f32 *b = panel->b;
    _Pragma("GCC unroll 4") for (int64_t left = panel->depth; left > 0; left--) {
        UNROLLED for (int row = 0; row < rows; row++) {
            const f32_vector factor = vector_splat(a[row * panel->a_row_stride]);
            UNROLLED for (int i = 0; i < PANEL_VECTORS; i++) {
                sums[row][i] =
                    vector_multiply_add(factor, ((const f32_vector *)b)[i], sums[row][i]);
            }
        }
        a += panel->a_depth_stride;
        b += panel->b_stride;
    }
    const cpu_panel at = *panel;
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int i = 0; i < PANEL_VECTORS; i++) {
            if (at.addend) {
                sums[row][i] += ((const f32_vector *)(at.addend + row * at.addend_stride))[i];
            }
            ((f32_vector *)(at.c + row * at.c_stride))[i] = sums[row][i];
        }
    }
}

#define PANEL_KERNEL(rows)                                                                         \
    static void multiply_##rows(const cpu_panel *panel) {                                          \
        multiply_rows(panel, rows);                                                                \
    }
PANEL_KERNEL(1)
PANEL_KERNEL(2)
PANEL_KERNEL(3)
PANEL_KERNEL(4)
PANEL_KERNEL(5)
PANEL_KERNEL(6)

static void multiply_panel(const cpu_panel *panel) {
    static void (*const kernels[CPU_PANEL_ROWS])(const cpu_panel *) = {
        multiply_1, multiply_2, multiply_3, multiply_4, multiply_5, multiply_6,
    };
    kernels[panel->rows - 1](panel);
}

/* With few rows in a, each element of b is used about once, so b is read where it lies and in its
 * own type. Four of its lines are read at a time, which keeps several streams from memory going. */
#define SAME(value) (value)
#define THIN_KERNELS(name, stored, widen)                                                          \
    static void add_dots_##name(f32 *sums, const f32 *a, const cpu_matrix *b, int64_t depth,       \
                                int64_t columns) {                                                 \
        const stored *lines[CPU_THIN_LINES];                                                       \
        f32 partial[CPU_THIN_LINES][CPU_LANES] = {{0}};                                            \
        UNROLLED for (int i = 0; i < CPU_THIN_LINES; i++) {                                        \
            lines[i] = (const stored *)b->data + cpu_min(i, columns - 1) * b->column_stride;       \
        }                                                                                          \
        int64_t k = 0;                                                                             \
        for (; k + CPU_LANES <= depth; k += CPU_LANES) {                                           \
            UNROLLED for (int i = 0; i < CPU_THIN_LINES; i++) {                                    \
                __builtin_prefetch(lines[i] + k + CPU_THIN_LINES * b->column_stride);              \
                EACH_LANE(lane) {                                                                  \
                    partial[i][lane] =                                                             \
                        multiply_add(a[k + lane], widen(lines[i][k + lane]), partial[i][lane]);    \
                }                                                                                  \
            }                                                                                      \
        }                                                                                          \
        for (int i = 0; i < columns; i++) {                                                        \
            f32 sum = sum_of_lanes(partial[i]);                                                    \
            for (int64_t rest = k; rest < depth; rest++) {                                         \
                sum = multiply_add(a[rest], widen(lines[i][rest]), sum);                           \
            }                                                                                      \
            sums[i] += sum;                                                                        \
        }                                                                                          \
    }                                                                                              \
    CPU_INLINE f32 weigh_##name(const f32 *factors, const stored *const *lines, int64_t column,    \
                                int count) {                                                       \
        f32 sum = 0;                                                                               \
        UNROLLED for (int i = 0; i < count; i++) {                                                 \
            sum = multiply_add(factors[i], widen(lines[i][column]), sum);                          \
        }                                                                                          \
        return sum;                                                                                \
    }                                                                                              \
    static void add_rows_##name(f32 *sums, const f32 *a, const cpu_matrix *b, int64_t depth,       \
                                int64_t columns) {                                                 \
        const stored *lines[CPU_THIN_LINES];                                                       \
        f32 factors[CPU_THIN_LINES];                                                               \
        UNROLLED for (int i = 0; i < CPU_THIN_LINES; i++) {                                        \
            lines[i] = (const stored *)b->data + cpu_min(i, depth - 1) * b->row_stride;            \
            factors[i] = a[cpu_min(i, depth - 1)];                                                 \
        }                                                                                          \
        int64_t j = 0;                                                                             \
        for (; depth == CPU_THIN_LINES && j + CPU_LANES <= columns; j += CPU_LANES) {              \
            UNROLLED for (int i = 0; i < CPU_THIN_LINES; i++) {                                    \
                __builtin_prefetch(lines[i] + j + CPU_THIN_LINES * b->row_stride);                 \
            }                                                                                      \
            EACH_LANE(lane) {                                                                      \
                sums[j + lane] += weigh_##name(factors, lines, j + lane, CPU_THIN_LINES);          \
            }                                                                                      \
        }                                                                                          \
        for (; j < columns; j++) {                                                                 \
            sums[j] += weigh_##name(factors, lines, j, (int)cpu_min(depth, CPU_THIN_LINES));       \
        }                                                                                          \
    }

THIN_KERNELS(f32, f32, SAME)
THIN_KERNELS(f16, uint16_t, f16_decode)
THIN_KERNELS(bf16, uint16_t, bf16_decode)

void ISA(cpu_fill_products)(cpu_loops *loops) {
    loops->add_dots[TN_F32] = add_dots_f32;
    loops->add_dots[TN_F16] = add_dots_f16;
    loops->add_dots[TN_BF16] = add_dots_bf16;
    loops->add_rows[TN_F32] = add_rows_f32;
    loops->add_rows[TN_F16] = add_rows_f16;
    loops->add_rows[TN_BF16] = add_rows_bf16;
    loops->panel_columns = PANEL_VECTORS * VECTOR_FLOATS;
    loops->multiply_panel = multiply_panel;
}
