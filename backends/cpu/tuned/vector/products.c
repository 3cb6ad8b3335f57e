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
    for (int64_t left = panel->depth; left > 0; left--) {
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

void ISA(cpu_fill_products)(cpu_loops *loops) {
    loops->panel_columns = PANEL_VECTORS * VECTOR_FLOATS;
    loops->multiply_panel = multiply_panel;
}
