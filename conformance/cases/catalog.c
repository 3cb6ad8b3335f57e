#include "conformance/cases/case.h"

#include <fnmatch.h>

const conform_variant conform_dense = {.name = "dense", .room = 600};
const conform_variant conform_mixed = {.name = "mixed", .layouts = CONFORM_ANY_LAYOUT, .room = 600};

void conform_catalog_add(conform_catalog *catalog, conform_case entry, const char *format, ...) {
    tn_text name = {0};
    va_list arguments;
    va_start(arguments, format);
    tn_text_format_list(&name, format, arguments);
    va_end(arguments);
    entry.name = conform_format(&catalog->arena, "%s", tn_text_string(&name));
    entry.variant = entry.variant ? entry.variant : &conform_dense;
    tn_text_free(&name);
    CONFORM_PUSH(&catalog->arena, &catalog->cases, entry);
}

static void add_forms(conform_catalog *catalog, const char *group, const conform_family *family,
                      tn_dtype dtype) {
    for (int64_t form = 0; form < family->forms; form++) {
        conform_case entry = {
            .dtype = dtype,
            .variant = family->variant,
            .parameter = form,
            .is_quick = tn_dtype_in(dtype, family->quick_types) && form < family->quick_forms,
            .build = family->build,
        };
        conform_catalog_add(catalog, entry, "%s/%s/%s/%s/%d", group, family->name,
                            tn_dtype_name(dtype), family->variant->name, (int)form);
    }
}

void conform_add_families(conform_catalog *catalog, const char *group,
                          const conform_family *families, size_t count) {
    for (size_t i = 0; i < count; i++) {
        for (tn_dtype dtype = TN_BOOL; dtype <= TN_F64; dtype++) {
            if (tn_dtype_in(dtype, families[i].types)) {
                add_forms(catalog, group, &families[i], dtype);
            }
        }
    }
}

void conform_catalog_fill(conform_catalog *catalog) {
    *catalog = (conform_catalog){0};
    conform_add_contract_cases(catalog);
    conform_add_reopening_cases(catalog);
    conform_add_team_cases(catalog);
    conform_add_refusal_cases(catalog);
    conform_add_norm_cases(catalog);
    conform_add_corner_cases(catalog);
    conform_add_matrix_unit_cases(catalog);
    conform_add_indexed_cases(catalog);
    conform_add_batch_cases(catalog);
    conform_add_update_cases(catalog);
    conform_add_loop_cases(catalog);
    conform_add_sort_cases(catalog);
    conform_add_crowded_cases(catalog);
    conform_add_algebra_cases(catalog);
    conform_add_attention_cases(catalog);
    conform_add_convolution_cases(catalog);
    conform_add_pooling_cases(catalog);
    conform_add_loss_cases(catalog);
    conform_add_op_cases(catalog);
    conform_add_program_cases(catalog);
    conform_add_training_cases(catalog);
    conform_add_huge_cases(catalog);
}

bool conform_matches(const char *glob, const char *name) {
    return fnmatch(glob, name, FNM_LEADING_DIR) == 0;
}
