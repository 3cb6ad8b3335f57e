/* Programs that become batches of fusions on a plugin that takes them: one update of many tensors,
 * each with its own length. */
#include "conformance/cases/trial.h"

#include <tenon/tenon.h>

static const struct form {
    int64_t members;
    int64_t longest; /* 0 if all have one length */
} forms[] = {{8, 2500}, {11, 30000}, {40, 300}, {70, 9}, {9, 0}};

/* Lengths of every remainder by a vector's width, so that members differ in their kernels too. */
static int64_t length_of(conform_trial *trial, const struct form *form, int64_t member) {
    if (form->longest == 0) {
        return 20001; /* too long for the members to be merged into one fusion */
    }
    int64_t length = conform_up_to(trial, 1 + form->longest / (1 + member % 5));
    return member % 3 == 2 ? length + member : 8 * (length + member);
}

static void update(conform_trial *trial) {
    const struct form *form = &forms[trial->origin->parameter];
    if (tn_dtype_is_float(trial->sampler.dtype)) {
        trial->accuracy.kind = TN_AS_COMPOSITE;
    }
    for (int64_t member = 0; member < form->members; member++) {
        int64_t length = length_of(trial, form, member);
        tn_value x = conform_within(trial, 4, &length, 1);
        tn_value step = conform_within(trial, 4, &length, 1);
        tn_value moved = tn_add(x, tn_mul(step, conform_within(trial, 4, TN_SCALAR)));
        conform_output(trial, moved);
        conform_output(trial, tn_maximum(tn_add_scalar(moved, 2), step));
    }
}

void conform_add_batch_cases(conform_catalog *catalog) {
    static const tn_dtype dtypes[] = {TN_F32, TN_I32, TN_F16, TN_BF16, TN_F64, TN_I8};
    for (size_t i = 0; i < TN_COUNT_OF(dtypes); i++) {
        for (size_t form = 0; form < TN_COUNT_OF(forms); form++) {
            conform_case entry = {.dtype = dtypes[i],
                                  .parameter = (int64_t)form,
                                  .is_quick = dtypes[i] == TN_F32 || form == 0,
                                  .build = update};
            conform_catalog_add(catalog, entry, "batch/update/%s/%zu", tn_dtype_name(dtypes[i]),
                                form);
        }
    }
}
