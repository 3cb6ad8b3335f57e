/* The catalogue of cases. A case is a recipe; with a seed it gives a trial. */
#ifndef TENON_CONFORMANCE_CASES_CASE_H
#define TENON_CONFORMANCE_CASES_CASE_H

#include "conformance/support.h"
#include "core/graph/op.h"

typedef struct conform_trial conform_trial;
typedef struct conform_lab conform_lab;

/* The types that every plugin must have. */
#define CONFORM_CORE_TYPES (TN_DTYPE_BIT(TN_F32) | TN_DTYPE_BIT(TN_I32) | TN_DTYPE_BIT(TN_BOOL))

/* The views that an operand may be. */
enum {
    CONFORM_TRANSPOSED = 1 << 0,
    CONFORM_STEPPED = 1 << 1,
    CONFORM_REVERSED = 1 << 2,
    CONFORM_OFFSET = 1 << 3,
    CONFORM_BROADCAST = 1 << 4,
    CONFORM_ANY_LAYOUT = (1 << 5) - 1,
};

typedef enum conform_values {
    CONFORM_ORDINARY,
    CONFORM_SPECIAL, /* NaN, infinities, zeros, the type's limits and every magnitude */
    CONFORM_SUBNORMAL,
} conform_values;

typedef struct conform_variant {
    const char *name;
    unsigned layouts;
    conform_values values;
    int64_t room; /* about the most that a case's extents multiply to */
    bool is_empty;
} conform_variant;

/* Dense operands of ordinary values; and the same in any layout. */
extern const conform_variant conform_dense;
extern const conform_variant conform_mixed;

typedef struct conform_case {
    const char *name;
    const char *op; /* its row in the grid of ops and types, or NULL */
    const tn_op_def *def;
    tn_dtype dtype;
    const conform_variant *variant; /* NULL for dense */
    int64_t parameter;              /* for `build` or `check` to read */
    bool is_quick;
    bool is_huge; /* runs alone, with ten times the time limit */
    bool needs_data;
    /* Records the program. Optional if there is a `check`. */
    void (*build)(conform_trial *trial);
    /* NULL runs the program and judges its results. */
    tn_status (*check)(const conform_lab *lab, conform_trial *trial);
} conform_case;

typedef struct conform_catalog {
    tn_arena arena;
    TN_VECTOR(conform_case) cases;
} conform_catalog;

/* Every case of every level. Free the arena afterwards. */
void conform_catalog_fill(conform_catalog *catalog);
void conform_catalog_add(conform_catalog *catalog, conform_case entry, const char *format, ...)
    TN_PRINTF(3, 4);
/* Cases named GROUP/NAME/TYPE/VARIANT/FORM, whose parameter is the form. The quick level has the
 * first `quick_forms` forms in the `quick_types`. */
typedef struct conform_family {
    const char *name;
    void (*build)(conform_trial *trial);
    const conform_variant *variant;
    uint64_t types;
    int64_t forms;
    uint64_t quick_types;
    int64_t quick_forms;
} conform_family;
void conform_add_families(conform_catalog *catalog, const char *group,
                          const conform_family *families, size_t count);
/* Whether a glob matches a case's name, or the part of it before some '/'. */
bool conform_matches(const char *glob, const char *name);

void conform_add_contract_cases(conform_catalog *catalog);
void conform_add_reopening_cases(conform_catalog *catalog);
void conform_add_team_cases(conform_catalog *catalog);
void conform_add_norm_cases(conform_catalog *catalog);
void conform_add_refusal_cases(conform_catalog *catalog);
void conform_add_op_cases(conform_catalog *catalog);
void conform_add_corner_cases(conform_catalog *catalog);
void conform_add_matrix_unit_cases(conform_catalog *catalog);
void conform_add_indexed_cases(conform_catalog *catalog);
void conform_add_batch_cases(conform_catalog *catalog);
void conform_add_update_cases(conform_catalog *catalog);
void conform_add_loop_cases(conform_catalog *catalog);
void conform_add_sort_cases(conform_catalog *catalog);
void conform_add_crowded_cases(conform_catalog *catalog);
void conform_add_algebra_cases(conform_catalog *catalog);
void conform_add_program_cases(conform_catalog *catalog);
void conform_add_training_cases(conform_catalog *catalog);
void conform_add_attention_cases(conform_catalog *catalog);
void conform_add_convolution_cases(conform_catalog *catalog);
void conform_add_pooling_cases(conform_catalog *catalog);
void conform_add_loss_cases(conform_catalog *catalog);
void conform_add_huge_cases(conform_catalog *catalog);

#endif
