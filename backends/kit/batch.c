/* Extents that differ between members become arguments, so that most members get the same
 * source, and those share a launch. A launch has room for `capacity` members. Its arguments are the
 * number of each member's first workgroup, then the number of all workgroups, and then the members'
 * own arguments in turn. Places that no member takes start at the end, so they get no workgroup. */
#include "backends/kit/batch.h"

#include "backends/kit/schedule.h"

#include <stdlib.h>

enum {
    LEAST_CAPACITY = 4,
    MOST_CAPACITY = 32,
    NUMBERS_PER_MEMBER = 6, /* at most, besides its addresses and constants */
};

static bool extents_differ(const tn_call *call) {
    for (int32_t i = 1; i < call->result_count; i++) {
        if (call->results[i]->shape[0] != call->results[0]->shape[0]) {
            return true;
        }
    }
    return false;
}

/* The FUSION that member `index` is. It points into `call`. */
static tn_call member_of(const tn_call *call, int32_t index) {
    const tn_body *body = tn_call_body(call, "body");
    tn_call member = *call;
    member.op = TN_OP_FUSION;
    member.flags |= extents_differ(call) ? TN_CALL_EXTENTS_VARY : 0;
    member.operand_count = body->parameter_count;
    member.result_count = body->result_count;
    member.operands += (ptrdiff_t)index * member.operand_count;
    member.results += (ptrdiff_t)index * member.result_count;
    return member;
}

/* It depends on the body alone, so that batches of any size share their kernel. */
static int32_t capacity_for(const tn_dialect *dialect, const tn_call *call) {
    const tn_body *body = tn_call_body(call, "body");
    int32_t words = 1 + NUMBERS_PER_MEMBER + body->result_count;
    for (int32_t i = 0; i < body->node_count; i++) {
        words += body->nodes[i]->operand_count == 0;
    }
    int32_t room = ((int32_t)dialect->argument_limit - 1) / words;
    return room < MOST_CAPACITY ? room : MOST_CAPACITY;
}

bool tn_batch_supports(const tn_dialect *dialect, const tn_call *call) {
    const tn_call first = member_of(call, 0);
    return capacity_for(dialect, call) >= LEAST_CAPACITY && tn_generator_supports(dialect, &first);
}

static bool emit_member(const tn_dialect *dialect, const tn_call *call, int32_t index,
                        tn_stage *out_stage) {
    const tn_call member = member_of(call, index);
    tn_nest nest;
    if (!tn_nest_from_call(&member, &nest)) {
        return false;
    }
    nest.batch_capacity = capacity_for(dialect, call);
    tn_schedule schedule = tn_schedule_nest(dialect, &nest, true);
    bool done = tn_emit_stage(dialect, &nest, &schedule, out_stage);
    for (int32_t i = 0; done && i < out_stage->argument_count; i++) {
        tn_argument *argument = &out_stage->arguments[i];
        argument->index += index * (argument->kind == TN_ARGUMENT_OPERAND  ? member.operand_count
                                    : argument->kind == TN_ARGUMENT_RESULT ? member.result_count
                                                                           : 0);
    }
    tn_nest_free(&nest);
    return done;
}

/* Moves the first of `members`, and later ones with its source, into one launch. */
static bool join(const tn_dialect *dialect, int32_t capacity, tn_stage *members, int32_t count,
                 tn_stage *out_launch) {
    size_t words = (size_t)members->argument_count;
    tn_stage launch = *members;
    launch.workgroup_count = 0;
    launch.argument_count = tn_batch_argument_count(capacity, members->argument_count);
    launch.arguments = calloc((size_t)launch.argument_count, sizeof(tn_argument));
    if (!launch.arguments) {
        return false;
    }
    uint32_t most = dialect->workgroup_limit / (uint32_t)capacity;
    size_t taken = 0;
    for (tn_stage *next = members; next < members + count && taken < (size_t)capacity; next++) {
        if (next->source && strcmp(next->source, launch.source) == 0) {
            launch.arguments[taken].value = launch.workgroup_count;
            launch.workgroup_count += next->workgroup_count < most ? next->workgroup_count : most;
            memcpy(launch.arguments + capacity + 1 + taken * words, next->arguments,
                   words * sizeof(tn_argument));
            free(taken++ ? next->source : NULL);
            next->source = NULL;
        }
    }
    for (; taken <= (size_t)capacity; taken++) {
        launch.arguments[taken].value = launch.workgroup_count;
    }
    *out_launch = launch;
    return true;
}

bool tn_batch_generate(const tn_dialect *dialect, const tn_call *call, uint64_t *may_alias,
                       tn_generated *out_generated) {
    size_t count = (size_t)tn_call_int(call, "members");
    tn_generated members = {.stages = calloc(count, sizeof(tn_stage))};
    tn_generated launches = {.stages = calloc(count, sizeof(tn_stage))};
    bool done = members.stages && launches.stages;
    while (done && (size_t)members.stage_count < count) {
        int32_t index = members.stage_count++;
        done = emit_member(dialect, call, index, &members.stages[index]);
    }
    for (int32_t i = 0; done && i < members.stage_count; i++) {
        if (members.stages[i].source) {
            done = join(dialect, capacity_for(dialect, call), &members.stages[i],
                        members.stage_count - i, &launches.stages[launches.stage_count++]);
        }
    }
    /* Each point is loaded before it is stored, and by the same thread. */
    for (int32_t i = 0; may_alias && i < call->result_count; i++) {
        may_alias[i] = UINT64_MAX;
    }
    tn_generated_free(&members);
    if (!done) {
        tn_generated_free(&launches);
    }
    *out_generated = launches;
    return done;
}
