/* Steps are first made as if every value had memory of its own, and results were copied to their
 * slots at the end. Merging storages then removes those copies, and makes kernels work in place. */
#include "core/compile/plan.h"

tn_storage *tn_storage_root(tn_storage *storage) {
    while (storage->merged) {
        if (storage->merged->merged) {
            storage->merged = storage->merged->merged;
        }
        storage = storage->merged;
    }
    return storage;
}

static tn_storage *storage_at(const tn_step *step, size_t place) {
    return tn_storage_root(step->places[place].storage);
}

static bool is_temporary(const tn_storage *storage) {
    return storage->slot < 0 && !storage->constant;
}

static bool is_slot_write(const tn_plan *plan, const tn_step *step, size_t place) {
    const tn_storage *storage = step->places[place].storage;
    return step->is_copy && place == 1 && storage >= plan->slot_storages &&
           storage < plan->slot_storages + plan->executable->first_slab;
}

/* A slot's lifetime is that of what it held at the start. */
void tn_plan_lifetimes(tn_plan *plan) {
    const tn_executable *executable = plan->executable;
    for (size_t i = 0; i < plan->storages.count + executable->first_slab; i++) {
        tn_storage *storage = i < plan->storages.count
                                  ? plan->storages.items[i]
                                  : &plan->slot_storages[i - plan->storages.count];
        storage->first_step = -1;
        storage->last_step = -1;
    }
    for (size_t i = 0; i < executable->steps.count; i++) {
        const tn_step *step = &executable->steps.items[i];
        for (size_t j = 0; j < step->place_count; j++) {
            tn_storage *storage = storage_at(step, j);
            if (!is_slot_write(plan, step, j)) {
                storage->first_step = storage->first_step < 0 ? (int64_t)i : storage->first_step;
                storage->last_step = (int64_t)i;
            }
        }
    }
}

static bool views_coincide(const tn_view *a, const tn_view *b) {
    if (a->rank != b->rank || a->offset != b->offset ||
        tn_dtype_size(a->dtype) != tn_dtype_size(b->dtype)) {
        return false;
    }
    for (int32_t axis = 0; axis < a->rank; axis++) {
        if (a->shape[axis] != b->shape[axis] ||
            (a->shape[axis] > 1 && (a->strides[axis] != b->strides[axis] || !a->strides[axis]))) {
            return false;
        }
    }
    return true;
}

/* Whether the step, which first writes `written` and last reads `read`, lets them be one. */
static bool may_overwrite(const tn_step *step, const tn_storage *read, const tn_storage *written) {
    size_t operand_count = (size_t)step->draft->call.operand_count;
    size_t view_count = operand_count + (size_t)step->draft->call.result_count;
    if (step->is_copy || !step->may_alias) {
        return step->is_copy;
    }
    for (size_t result = operand_count; result < view_count; result++) {
        if (storage_at(step, result) == read) {
            return false;
        }
        for (size_t i = 0; storage_at(step, result) == written && i < operand_count; i++) {
            if (storage_at(step, i) == read &&
                (i >= 64 || !(step->may_alias[result - operand_count] >> i & 1) ||
                 !views_coincide(&step->draft->views[i], &step->draft->views[result]))) {
                return false;
            }
        }
    }
    return true;
}

static void merge(tn_storage *into, tn_storage *storage) {
    storage->merged = into;
    into->last_step = storage->last_step;
}

/* Lets results take over the temporaries that their step reads for the last time. */
static void reuse_operands(tn_step *step, int64_t index) {
    size_t operand_count = (size_t)step->draft->call.operand_count;
    for (int32_t result = 0; result < step->draft->call.result_count; result++) {
        tn_storage *written = storage_at(step, operand_count + (size_t)result);
        for (size_t i = 0;
             is_temporary(written) && written->first_step == index && i < operand_count; i++) {
            tn_storage *read = storage_at(step, i);
            if (read != written && is_temporary(read) && read->last_step == index &&
                read->bytes == written->bytes && may_overwrite(step, read, written)) {
                merge(read, written);
                break;
            }
        }
    }
}

/* The temporary that `value` could be computed over, if it too can lie in `slot`, or NULL. */
static tn_storage *overwritten_operand(const tn_plan *plan, const tn_storage *value,
                                       const tn_storage *slot) {
    const tn_step *step = &plan->executable->steps.items[value->first_step];
    for (int32_t i = 0; step->may_alias && i < step->draft->call.operand_count; i++) {
        tn_storage *read = storage_at(step, (size_t)i);
        if (read != value && is_temporary(read) && read->last_step == value->first_step &&
            read->bytes == value->bytes && slot->last_step < read->first_step &&
            may_overwrite(step, read, value)) {
            return read;
        }
    }
    return NULL;
}

/* Has a value computed straight into the slot that it would be copied to, along with the values
 * that it takes over, such as the earlier sums of an accumulation. */
static void write_through(tn_plan *plan, const tn_step *copy) {
    tn_storage *value = storage_at(copy, 0);
    tn_storage *slot = storage_at(copy, 1);
    if (is_temporary(value) &&
        (slot->last_step < value->first_step ||
         (slot->last_step == value->first_step &&
          may_overwrite(&plan->executable->steps.items[value->first_step], slot, value)))) {
        while (value) {
            tn_storage *earlier = overwritten_operand(plan, value, slot);
            value->merged = slot;
            value = earlier;
        }
    }
}

void tn_plan_aliases(tn_plan *plan) {
    tn_executable *executable = plan->executable;
    tn_step *steps = executable->steps.items;
    size_t count = executable->steps.count;
    tn_plan_lifetimes(plan);
    for (size_t i = 0; i < count; i++) {
        if (steps[i].is_copy) {
            reuse_operands(&steps[i], (int64_t)i);
        }
    }
    /* Slots come before other reuse, which would make values start earlier than they need. */
    for (size_t i = 0; i < count; i++) {
        if (steps[i].is_copy && is_slot_write(plan, &steps[i], 1)) {
            write_through(plan, &steps[i]);
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (steps[i].may_alias) {
            reuse_operands(&steps[i], (int64_t)i);
        }
        if (!steps[i].is_copy || storage_at(&steps[i], 0) != storage_at(&steps[i], 1)) {
            steps[kept++] = steps[i];
        }
    }
    executable->steps.count = kept;
}
