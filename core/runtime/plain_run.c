/* The commonest small run, in few instructions: a program with no variable, no run-time extent and
 * no way to fail, on the caller's own inputs and on outputs that it has been given. Anything else,
 * every mistake included, is left to the general path. */
#include "core/base/status.h"
#include "core/runtime/execute.h"
#include "core/runtime/run.h"

enum { MOST_TENSORS = 16 };

static bool is_plain_program(const tn_program *program, const tn_executable *executable) {
    const tn_slot *status = &executable->slots.items[tn_status_slot(executable)];
    return !executable->has_collectives && !executable->probe.is_needed && !status->is_used &&
           !status->is_written && program->input_count + program->output_count <= MOST_TENSORS &&
           executable->first_slab - executable->first_output == program->output_count &&
           !(executable->device->info.flags & TN_DEVICE_NO_DATA) && !executable->device->lost;
}

static inline bool is_plain_tensor(const tn_tensor *tensor, const tn_executable *executable,
                                   size_t slot) {
    return tensor && tensor->device == executable->device && !tensor->outcome &&
           !tensor->shared_address && !tensor->loan.end &&
           tn_tensor_has_type(tensor, executable->slots.items[slot].type);
}

static bool choose_tensors(const tn_run_state *run) {
    size_t input_count = run->program->input_count;
    for (size_t i = 0; i < input_count; i++) {
        run->bound[i] = run->inputs[i];
        if (!is_plain_tensor(run->bound[i], run->executable, i)) {
            return false;
        }
    }
    for (size_t i = 0; i < run->output_count; i++) {
        tn_tensor *output = run->bound[input_count + i] = run->outputs[i];
        bool fits = is_plain_tensor(output, run->executable, run->executable->first_output + i);
        for (size_t earlier = 0; earlier < input_count + i; earlier++) {
            fits &= run->bound[earlier] != output;
        }
        if (!fits) {
            return false;
        }
    }
    return true;
}

static tn_status execute(const tn_run_state *run) {
    uint64_t key = 0;
    TN_TRY(tn_program_bind_workspace(run->program, run->executable));
    TN_TRY(tn_run_stage_in(run, &key));
    TN_TRY(tn_execute(run->executable, tn_hash_word(key, run->program->workspace_serial)));
    return run->specialisation->stage_count ? tn_run_stage_out(run) : NULL;
}

bool tn_try_plain_run(tn_program *program, tn_tensor *const *inputs, tn_tensor **outputs,
                      tn_status *out_status) {
    if (program->symbol_count || program->variable_count || !inputs) {
        return false;
    }
    tn_tensor *bound[MOST_TENSORS];
    const tn_run_state run = {.program = program,
                              .specialisation = program->specialisations,
                              .executable = program->specialisations->executable,
                              .inputs = inputs,
                              .outputs = outputs,
                              .output_count = program->output_count,
                              .bound = bound};
    tn_device_lock(program->target.device);
    bool is_plain =
        run.executable && is_plain_program(program, run.executable) && choose_tensors(&run);
    *out_status = is_plain ? execute(&run) : NULL;
    tn_device_unlock(program->target.device);
    return is_plain;
}
