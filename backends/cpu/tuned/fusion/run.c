/* Runs a plan, tile by tile. */
#include "backends/cpu/tuned/fusion/gather.h"
#include "backends/cpu/tuned/fusion/plan.h"

enum { ALL_SWEEPS = -1, MOST_ROWS_AHEAD = 64 };

typedef struct job {
    const cpu_loops *loops;
    const cpu_plan *plan;
    const tn_call *call;
    int32_t sweep; /* the only one to run, when parts have to meet after each; else ALL_SWEEPS */
} job;

/* One thread's position. */
typedef struct cursor {
    const job *job;
    const cpu_plan *plan;
    char *workspace;
    cpu_lanes *lanes;
    int64_t group;
    int64_t tile; /* within the sweep */
    int64_t rows;
    int64_t columns;
    bool is_only_tile;
    bool stores;        /* whether this part writes the results of stages */
    uint64_t bypassing; /* a bit for each of the first results that bypasses the caches */
    bool chains_bypass;
    const char *ahead[CPU_MOST_LOOKAHEADS]; /* NULL for none */
    int64_t index[CPU_MOST_AXES];
    int32_t rows_ahead_count;
    struct {
        const char *data;
        int64_t bytes;
    } rows_ahead[MOST_ROWS_AHEAD]; /* that the next tile is likely to gather */
} cursor;

CPU_INLINE cpu_lanes home(const cursor *self, int32_t number) {
    const cpu_register *each = &self->plan->registers[number];
    char *base = each->is_constant ? self->plan->constants : self->workspace;
    return (cpu_lanes){base + each->offset, each->step, each->pitch};
}

CPU_INLINE int64_t stream_offset(const cursor *self, const cpu_stream *stream) {
    uint64_t offset = (uint64_t)stream->origin;
    for (int32_t axis = 0; !self->is_only_tile && axis < self->plan->nest.rank; axis++) {
        offset += (uint64_t)self->index[axis] * (uint64_t)stream->strides[axis];
    }
    return (int64_t)offset;
}

CPU_INLINE char *view_base(const cursor *self, int32_t number) {
    const tn_call *call = self->job->call;
    if (number == CPU_SCRATCH_VIEW) {
        return (char *)call->scratch + call->scratch_offset;
    }
    const tn_view *view = number < call->operand_count
                              ? call->operands[number]
                              : call->results[number - call->operand_count];
    return (char *)view->buffer + view->offset;
}

CPU_INLINE char *stream_base(const cursor *self, int32_t number) {
    return view_base(self, self->plan->nest.streams[number].view);
}

/* The present tile of an operand or a result. */
CPU_INLINE cpu_matrix stream_tile(const cursor *self, int32_t number) {
    const cpu_nest *nest = &self->plan->nest;
    const cpu_stream *stream = &nest->streams[number];
    return (cpu_matrix){
        .data = stream_base(self, number) + stream_offset(self, stream) * stream->element_bytes,
        .dtype = stream->dtype,
        .row_stride = stream->strides[nest->row_axis],
        .column_stride = stream->strides[nest->column_axis],
    };
}

CPU_INLINE cpu_lanes lanes_in_place(const cursor *self, const cpu_step *step) {
    const cpu_matrix tile = stream_tile(self, step->stream);
    const ptrdiff_t width = self->plan->nest.streams[step->stream].element_bytes;
    return (cpu_lanes){tile.data, width * CPU_LANES, width * tile.row_stride};
}

CPU_INLINE int64_t step_rows(const cursor *self, const cpu_step *step) {
    return step->has_rows ? self->rows : 1;
}

CPU_INLINE int64_t step_lanes(const cursor *self, const cpu_step *step) {
    return step->has_columns ? self->columns : step->is_packed ? self->rows : CPU_LANES;
}

CPU_INLINE int64_t step_blocks(const cursor *self, const cpu_step *step) {
    return (int64_t)((uint64_t)(step_lanes(self, step) + CPU_LANES - 1) / CPU_LANES);
}

CPU_INLINE bool has_whole_blocks(const cursor *self) {
    return self->columns % CPU_LANES == 0;
}

/* Whether the unused lanes of each row's last block can be read from the operand too. */
CPU_INLINE bool may_read_past_rows(const cursor *self, const cpu_step *step) {
    const cpu_nest *nest = &self->plan->nest;
    const cpu_stream *stream = &nest->streams[step->stream];
    const int64_t last_row = cpu_max(0, (self->rows - 1) * stream->strides[nest->row_axis]);
    return stream_offset(self, stream) + last_row + step_blocks(self, step) * CPU_LANES <=
           stream->end;
}

CPU_INLINE void load(const cursor *self, const cpu_step *step) {
    cpu_lanes *target = &self->lanes[step->target];
    if (step->direct && (has_whole_blocks(self) || may_read_past_rows(self, step))) {
        *target = lanes_in_place(self, step);
        return;
    }
    cpu_matrix tile = stream_tile(self, step->stream);
    tile.column_stride = step->is_packed ? tile.row_stride : tile.column_stride;
    *target = home(self, step->target);
    self->job->loops->load[tile.dtype](target->data, target->pitch, &tile, step_rows(self, step),
                                       step_lanes(self, step));
}

static void gather(const cursor *self, const cpu_step *step) {
    const cpu_plan *plan = self->plan;
    const cpu_stream *stream = &plan->nest.streams[step->stream];
    const cpu_register *starts = &plan->registers[step->sources[0]];
    const cpu_lanes *lanes = &self->lanes[step->sources[0]];
    const cpu_gather tile = {
        .table = {.data = stream_base(self, step->stream),
                  .length = stream->end,
                  .first = stream_offset(self, stream),
                  .row_step = stream->strides[plan->nest.row_axis],
                  .column_step = stream->strides[plan->nest.column_axis]},
        .dtype = stream->dtype,
        .starts = starts->is_packed ? (cpu_lanes){lanes->data, 0, starts->width} : *lanes,
        .has_wide_starts = starts->width == sizeof(int64_t),
        .may_point = step->direct && !plan->registers[step->target].kept,
        .rows = step_rows(self, step),
        .columns = step_lanes(self, step),
    };
    if (!step->is_placed) {
        self->lanes[step->target] = home(self, step->target);
    }
    cpu_gather_tile(self->job->loops, &tile, &self->lanes[step->target]);
}

static void scan(const cursor *self, const cpu_step *step) {
    const cpu_nest *nest = &self->plan->nest;
    cpu_scan_loop *loop = nest->column_axis >= nest->first_swept ? step->scanner->along_rows
                                                                 : step->scanner->down_columns;
    loop(&self->lanes[step->target], &self->lanes[step->sources[0]], &self->lanes[step->sources[1]],
         self->tile == 0, step_rows(self, step), step_blocks(self, step));
}

CPU_INLINE bool bypasses(const cursor *self, int32_t stream) {
    const int32_t result = stream - self->plan->operand_count;
    return result >= 0 && result < 64 && self->bypassing >> result & 1;
}

CPU_INLINE void aim(const cursor *self, const cpu_step *step) {
    const bool is_left_to_chain =
        self->chains_bypass && self->plan->registers[step->target].bypasses_caches;
    bool in_place = has_whole_blocks(self) && (is_left_to_chain || !bypasses(self, step->stream));
    for (uint64_t later = step->later_reads; later && in_place; later &= later - 1) {
        in_place = view_base(self, __builtin_ctzll(later)) != stream_base(self, step->stream);
    }
    self->lanes[step->target] = in_place ? lanes_in_place(self, step) : home(self, step->target);
}

CPU_INLINE void store(const cursor *self, const cpu_step *step) {
    const cpu_matrix tile = stream_tile(self, step->stream);
    const cpu_lanes *source = &self->lanes[step->sources[0]];
    if (source->data == tile.data) {
        return;
    }
    if (bypasses(self, step->stream) && has_whole_blocks(self) &&
        (uintptr_t)tile.data % CPU_CACHE_LINE == 0) {
        self->job->loops->store_past_caches(&tile, source, self->rows, self->columns);
    } else if (self->stores) {
        self->job->loops->store[tile.dtype](&tile, source, step_rows(self, step),
                                            step->has_columns ? self->columns : 1);
    }
}

static void count_up(const cursor *self, const cpu_step *step) {
    const cpu_nest *nest = &self->plan->nest;
    const cpu_stream *stream = &nest->streams[step->stream];
    const int32_t along = step->is_packed ? nest->row_axis : nest->column_axis;
    const bool is_wide = self->plan->registers[step->target].width == sizeof(uint64_t);
    self->job->loops->count_up[is_wide](&self->lanes[step->target], stream_offset(self, stream),
                                        stream->strides[nest->row_axis], stream->strides[along],
                                        step_rows(self, step), step_blocks(self, step));
}

/* Totals have a block for each row, or one row of blocks, but never both. */
CPU_INLINE int64_t total_blocks(const cursor *self, const cpu_step *step) {
    return step_rows(self, step) * step_blocks(self, step);
}

CPU_INLINE void fold(const cursor *self, const cpu_step *step) {
    const cpu_lanes *totals = &self->lanes[step->target];
    const cpu_lanes *values = &self->lanes[step->sources[0]];
    if (step->has_columns) {
        step->reducer->fold_columns(totals->data, values, self->rows, step_blocks(self, step));
    } else {
        step->reducer->fold_rows(totals->data, totals->pitch, values, self->rows, self->columns);
    }
}

static char *partial(const cursor *self, int64_t part, int32_t totals) {
    const cpu_plan *plan = self->plan;
    return cpu_scratch(self->job->call) + plan->first_partial +
           (self->group * plan->parts + part) * plan->partial_bytes +
           plan->registers[totals].partial_offset;
}

static void finish(const cursor *self, const cpu_step *step) {
    char *totals = self->lanes[step->sources[0]].data;
    const int64_t blocks = total_blocks(self, step);
    /* When parts meet, the RESET of an earlier stage has just left the totals empty. */
    for (int64_t part = 0; self->job->sweep != ALL_SWEEPS && part < self->plan->parts; part++) {
        step->reducer->merge(totals, partial(self, part, step->sources[0]), blocks);
    }
    step->reducer->finish(self->lanes[step->target].data, totals, blocks, !step->has_columns);
}

static void guess_rows(cursor *self, int32_t number) {
    const cpu_nest *nest = &self->plan->nest;
    const cpu_stream *table = &nest->streams[number];
    const cpu_matrix indices = stream_tile(self, table->guide);
    const uint64_t offset = (uint64_t)stream_offset(self, table);
    const int64_t left = nest->extents[nest->row_axis] - self->index[nest->row_axis];
    const int64_t end = cpu_min(2 * self->rows, left);
    for (int64_t row = self->rows; row < end && self->rows_ahead_count < MOST_ROWS_AHEAD; row++) {
        const int64_t at = row * indices.row_stride;
        const int64_t index = indices.dtype == TN_I64 ? ((const int64_t *)indices.data)[at]
                                                      : ((const int32_t *)indices.data)[at];
        const uint64_t first = (uint64_t)index * (uint64_t)table->scale + offset;
        if (first < (uint64_t)table->end) {
            self->rows_ahead[self->rows_ahead_count].data =
                stream_base(self, number) + first * (uint64_t)table->element_bytes;
            self->rows_ahead[self->rows_ahead_count++].bytes = self->columns * table->element_bytes;
        }
    }
}

CPU_INLINE void request_lines(const cursor *self, const cpu_step *step) {
    const uint32_t rows = (uint32_t)self->rows_ahead_count;
    for (uint32_t row = rows * (uint32_t)step->first_share / CPU_SHARES;
         row < rows * (uint32_t)step->end_share / CPU_SHARES; row++) {
        cpu_request(self->rows_ahead[row].data, self->rows_ahead[row].bytes);
    }
    for (int32_t i = 0; i < self->plan->lookahead_count; i++) {
        const uint64_t lines = (uint64_t)self->plan->lookaheads[i].lines;
        const uint64_t end = self->ahead[i] ? lines * (uint64_t)step->end_share / CPU_SHARES : 0;
        for (uint64_t line = lines * (uint64_t)step->first_share / CPU_SHARES; line < end; line++) {
            __builtin_prefetch(self->ahead[i] + line * CPU_CACHE_LINE, 0, 2);
        }
    }
}

static void run_steps(const cursor *self, const cpu_step *step, const cpu_step *end) {
    cpu_lanes *lanes = self->lanes;
    for (; step < end; step++) {
        if (step->end_share) {
            request_lines(self, step);
        }
        if (step->kind == CPU_STEP_MAP) {
            step->loop(&lanes[step->target], lanes, step->sources, step_rows(self, step),
                       step_blocks(self, step));
            continue;
        }
        switch (step->kind) {
        case CPU_STEP_CHAIN:
            ((cpu_chain_function *)(self->plan->code + step->entries[self->chains_bypass]))(
                lanes, step_rows(self, step),
                step_blocks(self, step) * CPU_LANES * (int64_t)sizeof(float));
            break;
        case CPU_STEP_LOAD:
            load(self, step);
            break;
        case CPU_STEP_AIM:
            aim(self, step);
            break;
        case CPU_STEP_STORE:
            store(self, step);
            break;
        case CPU_STEP_RECALL:
            lanes[step->target].data = home(self, step->target).data +
                                       self->tile * self->plan->registers[step->target].bytes;
            break;
        case CPU_STEP_GATHER:
            gather(self, step);
            break;
        case CPU_STEP_SCAN:
            scan(self, step);
            break;
        case CPU_STEP_IOTA:
            count_up(self, step);
            break;
        case CPU_STEP_RESET:
            step->reducer->reset(lanes[step->target].data, total_blocks(self, step));
            break;
        case CPU_STEP_FOLD:
            fold(self, step);
            break;
        default:
            finish(self, step);
            break;
        }
    }
}

CPU_INLINE void run_section(const cursor *self, int32_t section) {
    const int32_t *starts = &self->plan->section_starts[section];
    if (starts[0] < starts[1]) {
        run_steps(self, self->plan->steps + starts[0], self->plan->steps + starts[1]);
    }
}

CPU_INLINE void measure_tile(cursor *self) {
    const cpu_nest *nest = &self->plan->nest;
    const int32_t down = nest->row_axis;
    const int32_t along = nest->column_axis;
    self->rows = cpu_min(nest->tile[down], nest->extents[down] - self->index[down]);
    self->columns = cpu_min(nest->tile[along], nest->extents[along] - self->index[along]);
}

/* Moves to tile `number` of the axes from `begin` to `end`. */
CPU_INLINE void seek(cursor *self, int32_t begin, int32_t end, int64_t number) {
    const cpu_nest *nest = &self->plan->nest;
    for (int32_t axis = end - 1; axis >= begin; axis--) {
        int64_t tile = 0;
        if (number > 0) {
            const int64_t count = cpu_divide_up(nest->extents[axis], nest->tile[axis]);
            tile = number % count;
            number /= count;
        }
        self->index[axis] = tile * nest->tile[axis];
    }
}

/* Moves to the next tile of those axes, or from the last to the first. */
CPU_INLINE void advance(cursor *self, int32_t begin, int32_t end) {
    const cpu_nest *nest = &self->plan->nest;
    for (int32_t axis = end - 1; axis >= begin; axis--) {
        self->index[axis] += nest->tile[axis];
        if (self->index[axis] < nest->extents[axis]) {
            return;
        }
        self->index[axis] = 0;
    }
}

CPU_INLINE void run_sweep(cursor *self, int32_t sweep, int64_t part) {
    const cpu_plan *plan = self->plan;
    const cpu_nest *nest = &plan->nest;
    int64_t end = nest->sweep_tiles;
    self->tile = 0;
    if (plan->parts > 1) {
        self->tile = nest->sweep_tiles * part / plan->parts;
        end = nest->sweep_tiles * (part + 1) / plan->parts;
        seek(self, nest->first_swept, nest->rank, self->tile);
    }
    self->stores = true;
    for (; self->tile < end; self->tile++) {
        measure_tile(self);
        for (int32_t i = 0; i < plan->lookahead_count; i++) {
            const cpu_lookahead *each = &plan->lookaheads[i];
            self->ahead[i] = bypasses(self, each->stream)
                                 ? NULL
                                 : stream_tile(self, each->stream).data + each->distance;
        }
        self->rows_ahead_count = 0;
        for (int32_t i = 0; i < plan->far_gather_count; i++) {
            guess_rows(self, plan->far_gathers[i]);
        }
        run_section(self, cpu_sweep_section(sweep));
        advance(self, nest->first_swept, nest->rank);
    }
}

CPU_INLINE void run_stage(cursor *self, int32_t stage, bool stores) {
    measure_tile(self);
    self->stores = stores;
    run_section(self, cpu_stage_section(stage));
}

static void publish_totals(const cursor *self, int32_t sweep, int64_t part) {
    const cpu_plan *plan = self->plan;
    const int32_t *starts = &plan->section_starts[cpu_sweep_section(sweep)];
    for (int32_t i = starts[0]; i < starts[1]; i++) {
        const int32_t totals = plan->steps[i].target;
        if (plan->steps[i].kind == CPU_STEP_FOLD) {
            memcpy(partial(self, part, totals), self->lanes[totals].data,
                   (size_t)plan->registers[totals].bytes);
        }
    }
}

CPU_INLINE void run_part(cursor *self, int64_t part) {
    const int32_t only = self->job->sweep;
    const int32_t last = only == ALL_SWEEPS ? self->plan->sweep_count : only;
    if (only == self->plan->sweep_count && part > 0) {
        return;
    }
    for (int32_t stage = 0; stage <= last; stage++) {
        const bool due = only == ALL_SWEEPS || stage == only;
        run_stage(self, stage, due && part == 0);
        if (due && stage < self->plan->sweep_count) {
            run_sweep(self, stage, part);
        }
        if (stage == only && stage < self->plan->sweep_count) {
            publish_totals(self, stage, part);
        }
    }
}

/* A result that replaces an operand has just been read, so it is in the cache anyway. */
static uint64_t choose_bypassing(const cursor *self) {
    const cpu_plan *plan = self->plan;
    uint64_t results = 0;
    for (int32_t i = 0; i < plan->nest.result_count && i < 64; i++) {
        const int32_t stream = plan->operand_count + i;
        bool chosen = plan->nest.streams[stream].bypasses_caches;
        for (int32_t operand = 0; chosen && operand < plan->operand_count; operand++) {
            chosen = view_base(self, operand) != stream_base(self, stream);
        }
        results |= (uint64_t)chosen << i;
    }
    return results;
}

static bool may_chains_bypass(const cursor *self) {
    const uint64_t results = self->plan->chain_bypasses;
    bool may = results != 0 && (self->bypassing & results) == results;
    for (uint64_t rest = results; may && rest; rest &= rest - 1) {
        const char *base = stream_base(self, self->plan->operand_count + __builtin_ctzll(rest));
        may = (uintptr_t)base % CPU_CACHE_LINE == 0;
    }
    return may;
}

/* Steps that move a register do so anew for each tile, so a kept table needs no resetting. */
CPU_INLINE void find_lanes(cursor *self) {
    cpu_kept_lanes *kept = self->plan->kept_lanes;
    self->lanes = kept ? kept->lanes : (cpu_lanes *)self->workspace;
    if (kept && kept->workspace == self->workspace) {
        return;
    }
    for (int32_t i = 0; i < self->plan->register_count; i++) {
        self->lanes[i] = home(self, i);
    }
    if (kept) {
        kept->workspace = self->workspace;
    }
}

static void run_parts(const void *context, char *workspace, int64_t begin, int64_t end) {
    cursor self;
    self.job = context;
    self.plan = self.job->plan;
    self.workspace = workspace;
    const cpu_plan *plan = self.plan;
    find_lanes(&self);
    self.group = begin > 0 ? begin / plan->parts : 0;
    self.tile = 0;
    self.is_only_tile = false;
    seek(&self, 0, plan->nest.first_swept, self.group);
    seek(&self, plan->nest.first_swept, plan->nest.rank, 0);
    measure_tile(&self);
    self.stores = false;
    self.bypassing = choose_bypassing(&self);
    self.chains_bypass = may_chains_bypass(&self);
    run_section(&self, CPU_UNIFORM_SECTION);
    int64_t part = begin - self.group * plan->parts;
    for (int64_t item = begin; item < end; item++) {
        run_part(&self, part);
        if (++part == plan->parts) {
            part = 0;
            self.group++;
            advance(&self, 0, plan->nest.first_swept);
        }
    }
    if (self.bypassing) {
        self.job->loops->fence();
    }
}

/* With nowhere to move and nothing to request, the sections simply follow each other. */
static void run_only_tile(const job *whole, char *workspace) {
    const cpu_plan *plan = whole->plan;
    cursor self;
    self.job = whole;
    self.plan = plan;
    self.workspace = workspace;
    self.group = self.tile = 0;
    self.rows = plan->nest.extents[plan->nest.row_axis];
    self.columns = plan->nest.extents[plan->nest.column_axis];
    self.is_only_tile = self.stores = true;
    self.bypassing = 0;
    self.chains_bypass = false;
    find_lanes(&self);
    run_steps(&self, plan->steps, plan->steps + plan->step_count);
}

void cpu_plan_run(const tn_backend_device *device, const cpu_plan *plan, const tn_call *call) {
    job whole = {.loops = &device->loops, .plan = plan, .call = call, .sweep = ALL_SWEEPS};
    const int64_t items = plan->nest.groups * plan->parts;
    if (items == 1 && plan->nest.sweep_tiles == 1) {
        run_only_tile(&whole, device->workspaces);
        return;
    }
    if (plan->parts == 1 || plan->partial_bytes == 0) {
        cpu_parallel(device, plan->threads, items, run_parts, &whole);
        return;
    }
    for (whole.sweep = 0; whole.sweep <= plan->sweep_count; whole.sweep++) {
        const bool sweeps = whole.sweep < plan->sweep_count;
        cpu_parallel(device, sweeps ? plan->threads : 1, items, run_parts, &whole);
    }
}
