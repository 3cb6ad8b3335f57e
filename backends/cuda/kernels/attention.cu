/* The quick passes of attention, which never store the scores. Follows tiles.cu and the kit's
 * attention.cu, which names the passes, the arguments and the options. Expects KEY_WIDTH and
 * VALUE_WIDTH.
 *
 * A workgroup owns 64 queries or keys of one head while the other side streams past, so nothing is
 * added atomically. */

/* Unless they may be huge, scores are kept in units of log 2. */
#define SCORE_SCALE (SURVEYS ? SCALE : SCALE_IN_BITS)

#define EACH_ELEMENT UNROLL for (uint n = 0; n < 4 * BLOCKS; n++)

struct __align__(16) query_note {
    float log_sum;
    float expected; /* the mean of its weights' gradients */
    uvec2 range;    /* of the keys that it may see */
#if SURVEYS
    float highest; /* of its scores; `log_sum` counts from there */
#endif
};

FUNCTION float exponential(float score) {
    return power_of_two(SURVEYS ? score * LOG2_E : score);
}

/* Of a scaled score. */
FUNCTION float weight_of(float score, const query_note &note) {
#if SURVEYS
    score -= note.highest;
#endif
    return exponential(score - note.log_sum);
}

/* Over the four threads that share a row. */
FUNCTION float row_sum(float x) {
    x += shuffle_xor(x, 1);
    return x + shuffle_xor(x, 2);
}

/* The bias or the mask for the pairs of one step. */
enum {
    PAIR_ROWS = PASS == KEY_GRADIENTS ? STEP : OWN,
    PAIR_COLUMNS = PASS == KEY_GRADIENTS ? OWN : STEP,
};

template <int PART, int BYTES, bool BY_QUERY> struct __align__(16) pair_tile {
    enum {
        IS_USED = PAIRS_IN_VECTORS && BYTES > 0,
        ROWS = IS_USED && BY_QUERY ? PAIR_ROWS : 1,
        CHUNKS = IS_USED ? PAIR_COLUMNS * BYTES / 16 : 0,
    };
    unsigned char at[ROWS][16 * CHUNKS + 16];

    __device__ void start(TAKES_ARGUMENTS uint batch, uint head, int query, int key) {
        u64 base = HEAD_ADDRESS(PART, batch, head);
        UNROLL for (uint first = 0; first < ROWS * CHUNKS; first += WORKGROUP_SIZE) {
            uint row = (first + THREAD_ID) / (CHUNKS + !IS_USED);
            uint offset = (first + THREAD_ID) % (CHUNKS + !IS_USED) * 16;
            u64 along = u64(key) * BYTES + offset;
            bool inside = query + int(row) < QUERIES && along < u64(KEYS) * BYTES;
            if (ROWS * CHUNKS % WORKGROUP_SIZE == 0 || row < ROWS) {
                start_copy(&at[row][offset],
                           inside ? base + TIME_STRIDE(PART) * (query + row) + along : base,
                           inside);
            }
        }
    }

    /* Without a tile, a pair past the end reads the last one, so that the loads need no branch. */
    __device__ uint bits(TAKES_ARGUMENTS uint batch, uint head, int query, int key, uint row,
                         uint column) const {
        if (IS_USED) {
            const unsigned char *element = &at[BY_QUERY ? row : 0][column * BYTES];
            return BYTES == 4   ? *(const uint *)element
                   : BYTES == 2 ? *(const unsigned short *)element
                                : *element;
        }
        query = query + int(row) < QUERIES ? query + row : QUERIES - 1;
        key = key + int(column) < KEYS ? key + column : KEYS - 1;
        u64 address = PAIR_ADDRESS(PART, batch, head, query, key);
        return BYTES == 4 ? load_32(address) : BYTES == 2 ? load_16(address) : load_8(address);
    }
};

struct pair_tiles {
    pair_tile<BIAS, BIAS_BYTES, BIAS_BY_QUERY> bias;
    pair_tile<MASK, HAS_MASK, MASK_BY_QUERY> mask;

    __device__ void start(TAKES_ARGUMENTS uint batch, uint head, int query, int key) {
        bias.start(arguments, batch, head, query, key);
        mask.start(arguments, batch, head, query, key);
    }
};

/* Which of the thread's elements is which pair of the step. */
FUNCTION uint query_of(uint n) {
    return PASS == KEY_GRADIENTS ? own_column(n / 4, n) : own_row(n % 4 / 2);
}

FUNCTION uint key_of(uint n) {
    return PASS == KEY_GRADIENTS ? own_row(n % 4 / 2) : own_column(n / 4, n);
}

/* Applies the bias and the mask to the scaled scores of the step that begins with this query and
 * this key. Returns a bit for each element that the mask shows. */
FUNCTION uint adjust(TAKES_ARGUMENTS float (&scores)[BLOCKS][4], const pair_tiles &pairs,
                     uint batch, uint head, int query, int key) {
    uint shown = ~0u >> (32 - 4 * BLOCKS);
    EACH_ELEMENT {
        float &score = scores[n / 4][n % 4];
        if (BIAS_BYTES) {
            uint bits = pairs.bias.bits(arguments, batch, head, query, key, query_of(n), key_of(n));
            score += BIAS_BYTES == 4 ? f32_from_bits(bits) : widen(bits);
        }
        if (HAS_MASK &&
            !pairs.mask.bits(arguments, batch, head, query, key, query_of(n), key_of(n))) {
            score = FILL;
            shown &= ~(1u << n);
        }
    }
    return shown;
}

/* Hides element `n` unless its key is in the range. Returns the element's bit if it does. */
FUNCTION uint hide(float (&scores)[BLOCKS][4], uint n, uvec2 range, int first_key) {
    uint key = first_key + key_of(n);
    bool is_hidden = key < range.x || key >= range.y;
    scores[n / 4][n % 4] = is_hidden ? UNSEEN : scores[n / 4][n % 4];
    return uint(is_hidden) << n;
}

/* A key with the score FILL has a weight, but that score has no gradient. */
FUNCTION void keep_seen(float (&changes)[BLOCKS][4], uint seen) {
    EACH_ELEMENT {
        changes[n / 4][n % 4] = seen >> n & 1 ? changes[n / 4][n % 4] : 0;
    }
}

#if PASS == KEY_GRADIENTS

struct shared_tiles {
    tile<OWN, KEY_WIDTH> k;
    tile<OWN, VALUE_WIDTH> v;
    tile<STEP, KEY_WIDTH> q[2];
    tile<STEP, VALUE_WIDTH> seed[2];
    query_note notes[2][STEP];
    pair_tiles pairs[2];
};

/* The first query whose range has passed `key` with its end, or with its start. */
FUNCTION int first_query_past(TAKES_ARGUMENTS uint batch, int key, bool with_end) {
    int low = 0;
    for (int high = QUERIES; low < high;) {
        int middle = low + (high - low) / 2;
        uvec2 range = visible_keys(arguments, batch, middle);
        bool past = (with_end ? range.y : range.x) > key;
        high = past ? middle : high;
        low = past ? low : middle + 1;
    }
    return low;
}

FUNCTION void start_queries(TAKES_ARGUMENTS shared_tiles &shared, uint side, uint batch, uint head,
                            int first, int end, int own) {
    shared.pairs[side].start(arguments, batch, head, first, own);
    start_tile(shared.q[side], HEAD_ADDRESS(Q, batch, head), TIME_STRIDE(Q), first, end);
    start_tile(shared.seed[side], HEAD_ADDRESS(SEED, batch, head), TIME_STRIDE(SEED), first, end);
    if (THREAD_ID < STEP) {
        bool inside = first + int(THREAD_ID) < end;
        u64 note = NOTE_ADDRESS(batch, head, inside ? first + THREAD_ID : 0, sizeof(query_note));
        UNROLL for (uint offset = 0; offset < sizeof(query_note); offset += 16) {
            start_copy((char *)&shared.notes[side][THREAD_ID] + offset, note + offset, inside);
        }
    }
}

/* Makes weights of the products with the queries from `query` on. Returns a bit for each element
 * that is seen. Queries past the end have empty ranges. */
FUNCTION uint weigh(TAKES_ARGUMENTS float (&weights)[BLOCKS][4], const query_note *notes,
                    const pair_tiles &pairs, uint batch, uint head, int query, int own) {
    EACH_ELEMENT {
        float &weight = weights[n / 4][n % 4];
        weight = SURVEYS ? weight * SCALE
                         : fmaf(weight, SCALE_IN_BITS, -notes[own_column(n / 4, n)].log_sum);
    }
    uint seen = adjust(arguments, weights, pairs, batch, head, query, own);
    uvec2 last = notes[STEP - 1].range;
    if (last.x > own || last.y < own + OWN || notes[0].range.y < own + OWN) {
        EACH_ELEMENT {
            seen &= ~hide(weights, n, notes[query_of(n)].range, own);
        }
    }
    EACH_ELEMENT {
        float &weight = weights[n / 4][n % 4];
        weight = SURVEYS ? weight_of(weight, notes[own_column(n / 4, n)]) : power_of_two(weight);
    }
    return seen;
}

FUNCTION void run_group(TAKES_ARGUMENTS shared_tiles &shared) {
    uint tiles = (KEYS + OWN - 1) / OWN;
    int own = GROUP_ID % tiles * OWN;
    uint key_head = GROUP_ID / tiles % KEY_HEADS;
    uint batch = GROUP_ID / tiles / KEY_HEADS;
    uint sharing = QUERY_HEADS / KEY_HEADS;
    int used = visible_keys(arguments, batch, QUERIES - 1).y;
    start_tile(shared.k, HEAD_ADDRESS(K, batch, key_head), TIME_STRIDE(K), own, used);
    start_tile(shared.v, HEAD_ADDRESS(V, batch, key_head), TIME_STRIDE(V), own, used);
    int first = first_query_past(arguments, batch, own, true);
    int end = first_query_past(arguments, batch, own + OWN - 1, false);

    float dk[PADDED(KEY_WIDTH) / 8][4] = {};
    float dv[PADDED(VALUE_WIDTH) / 8][4] = {};
    KEEP_LOOP for (uint head = key_head * sharing; head < (key_head + 1) * sharing; head++) {
        start_queries(arguments, shared, 0, batch, head, first, end, own);
        for (int query = first, side = 0; query < end; query += STEP, side ^= 1) {
            finish_copies();
            BARRIER();
            if (query + STEP < end) {
                start_queries(arguments, shared, side ^ 1, batch, head, query + STEP, end, own);
            }
            const query_note *notes = shared.notes[side];
            float weights[BLOCKS][4] = {};
            multiply_rows(weights, shared.k, shared.q[side]);
            uint seen =
                weigh(arguments, weights, notes, shared.pairs[side], batch, head, query, own);
            add_weighted(dv, weights, shared.seed[side]);
            float slopes[BLOCKS][4] = {};
            multiply_rows(slopes, shared.v, shared.seed[side]);
            EACH_ELEMENT {
                weights[n / 4][n % 4] *=
                    slopes[n / 4][n % 4] - notes[own_column(n / 4, n)].expected;
            }
            if (FILLS) {
                keep_seen(weights, seen);
            }
            add_weighted(dk, weights, shared.q[side]);
        }
        finish_copies();
        BARRIER();
    }
    UNROLL for (uint half = 0; half < 2; half++) {
        int key = own + own_row(half);
        if (key < KEYS && HAS(DK)) {
            store_row<KEY_WIDTH>(ROW_ADDRESS(DK, batch, key_head, key), dk, half, SCALE);
        }
        if (key < KEYS && HAS(DV)) {
            store_row<VALUE_WIDTH>(ROW_ADDRESS(DV, batch, key_head, key), dv, half, 1);
        }
    }
}

#else

struct shared_tiles {
    tile<OWN, KEY_WIDTH> q;
    tile<STEP, KEY_WIDTH> k[2];
    tile<STEP, VALUE_WIDTH> v[2];
    pair_tiles pairs[2];
#if PASS == QUERY_GRADIENT
    tile<OWN, VALUE_WIDTH> seed;
    bool needs_survey;
#endif
};

/* Which queries a workgroup owns, and which keys pass by. */
struct query_group {
    uint batch, head, key_head;
    int own;
    uvec2 any, all; /* the keys that some, and that all, of the queries may see */
    uvec2 ranges[2];
};

FUNCTION void start_keys(TAKES_ARGUMENTS shared_tiles &shared, const query_group &g, uint side,
                         int key) {
    shared.pairs[side].start(arguments, g.batch, g.head, g.own, key);
    start_tile(shared.k[side], HEAD_ADDRESS(K, g.batch, g.key_head), TIME_STRIDE(K), key, g.any.y);
    start_tile(shared.v[side], HEAD_ADDRESS(V, g.batch, g.key_head), TIME_STRIDE(V), key, g.any.y);
}

/* Later queries see more keys, so they go first. */
FUNCTION query_group start_group(TAKES_ARGUMENTS shared_tiles &shared) {
    uint tiles = (QUERIES + OWN - 1) / OWN;
    query_group g;
    g.own = (tiles - 1 - GROUP_ID % tiles) * OWN;
    g.head = GROUP_ID / tiles % QUERY_HEADS;
    g.batch = GROUP_ID / tiles / QUERY_HEADS;
    g.key_head = g.head / (QUERY_HEADS / KEY_HEADS);
    start_tile(shared.q, HEAD_ADDRESS(Q, g.batch, g.head), TIME_STRIDE(Q), g.own, QUERIES);
    uvec2 first = visible_keys(arguments, g.batch, g.own);
    uvec2 last = visible_keys(arguments, g.batch, g.own + OWN - 1);
    /* The bias has a gradient of 0 for the other keys, which must be stored too. */
    g.any = WANTS_BIAS ? uvec2(0, KEYS) : uvec2(first.x, last.y);
    g.all = uvec2(last.x, first.y);
    start_keys(arguments, shared, g, 0, g.any.x);
    g.ranges[0] = visible_keys(arguments, g.batch, g.own + own_row(0));
    g.ranges[1] = visible_keys(arguments, g.batch, g.own + own_row(1));
    return g;
}

/* Waits for the keys from `key` on, starts on the next, and gives the scores. Returns a bit for
 * each element that is seen. */
FUNCTION uint find_scores(TAKES_ARGUMENTS float (&scores)[BLOCKS][4], shared_tiles &shared,
                          const query_group &g, uint side, int key) {
    finish_copies();
    BARRIER();
    if (key + STEP < g.any.y) {
        start_keys(arguments, shared, g, side ^ 1, key + STEP);
    }
    multiply_rows(scores, shared.q, shared.k[side]);
    EACH_ELEMENT {
        scores[n / 4][n % 4] *= SCORE_SCALE;
    }
    uint seen = adjust(arguments, scores, shared.pairs[side], g.batch, g.head, g.own, key);
    if (key < g.all.x || key + STEP > g.all.y) {
        EACH_ELEMENT {
            seen &= ~hide(scores, n, g.ranges[n % 4 / 2], key);
        }
    }
    return seen;
}

/* Takes more scores into a row's highest and into the thread's part of its total, and makes them
 * weights relative to the new highest. Returns what that multiplies the earlier weights by. */
FUNCTION float weigh_row(float (&scores)[BLOCKS][4], uint half, float &highest, float &total) {
    float top = highest;
    UNROLL for (uint n = 0; n < 2 * BLOCKS; n++) {
        top = fmaxf(top, scores[n / 2][2 * half + n % 2]);
    }
    top = fmaxf(top, shuffle_xor(top, 1));
    top = fmaxf(top, shuffle_xor(top, 2));
    float shift = top == UNSEEN ? 0 : top;
    float decay = exponential(highest - shift);
    highest = top;
    total *= decay;
    UNROLL for (uint n = 0; n < 2 * BLOCKS; n++) {
        float &score = scores[n / 2][2 * half + n % 2];
        score = exponential(score - shift);
        total += score;
    }
    return decay;
}

#if PASS == FORWARD

FUNCTION void run_group(TAKES_ARGUMENTS shared_tiles &shared) {
    query_group g = start_group(arguments, shared);
    float sums[PADDED(VALUE_WIDTH) / 8][4] = {};
    float highest[2] = {UNSEEN, UNSEEN};
    float totals[2] = {};
    uint seen = 0;
    for (int key = g.any.x, side = 0; key < g.any.y; key += STEP, side ^= 1) {
        float scores[BLOCKS][4] = {};
        seen |= find_scores(arguments, scores, shared, g, side, key);
        UNROLL for (uint half = 0; half < 2; half++) {
            float decay = weigh_row(scores, half, highest[half], totals[half]);
            UNROLL for (uint n = 0; n < PADDED(VALUE_WIDTH) / 4; n++) {
                sums[n / 2][2 * half + n % 2] *= decay;
            }
        }
        add_weighted(sums, scores, shared.v[side]);
    }
    UNROLL for (uint half = 0; half < 2; half++) {
        float total = row_sum(totals[half]);
        bool sees_some = HAS_MASK && !FILLS ? row_sum((seen >> 2 * half & 0x33333333) != 0) != 0
                                            : g.ranges[half].x < g.ranges[half].y;
        int query = g.own + own_row(half);
        if (query < QUERIES) {
            store_row<VALUE_WIDTH>(ROW_ADDRESS(RESULT, g.batch, g.head, query), sums, half,
                                   (SAFE ? total != 0 : sees_some) ? 1 / total : 0);
        }
        if (query < QUERIES && HAS(LOG_SUM) && LANE % 4 == 0) {
            store_32(ROW_ADDRESS(LOG_SUM, g.batch, g.head, query),
                     f32_bits(fmaf(highest[half], SURVEYS ? 1 : LN_2, logf(total))));
        }
    }
}

#else

/* From the forward pass's results. Returns whether they are precise enough. */
FUNCTION bool take_notes(TAKES_ARGUMENTS query_note (&notes)[2], const query_group &g) {
    bool is_trusted = true;
    UNROLL for (uint half = 0; half < 2; half++) {
        int query = g.own + own_row(half) < QUERIES ? g.own + own_row(half) : QUERIES - 1;
        u64 result = ROW_ADDRESS(RESULT, g.batch, g.head, query);
        u64 seed = ROW_ADDRESS(SEED, g.batch, g.head, query);
        float expected = 0;
        for (uint offset = LANE % 4 * 16; offset < VALUE_WIDTH * sizeof(scalar); offset += 64) {
            chunk a = AT(const chunk, result + offset);
            chunk b = AT(const chunk, seed + offset);
            UNROLL for (uint i = 0; i < PER_CHUNK; i++) {
                expected = fmaf(widen(a.at[i]), widen(b.at[i]), expected);
            }
        }
        float log_sum = f32_from_bits(load_32(ROW_ADDRESS(LOG_SUM, g.batch, g.head, query)));
        log_sum = log_sum == UNSEEN ? 0 : log_sum;
        notes[half] = {SURVEYS ? log_sum : log_sum * LOG2_E, row_sum(expected), g.ranges[half]};
        is_trusted &= fabsf(log_sum) <= LARGEST_TRUSTED;
    }
    return is_trusted;
}

#if SURVEYS

/* If any thread asks for it, goes through the keys, and leaves the first of them under way again.
 */
FUNCTION void survey(TAKES_ARGUMENTS query_note (&notes)[2], shared_tiles &shared,
                     const query_group &g, bool is_asked_for) {
    shared.needs_survey = false;
    BARRIER();
    if (is_asked_for) {
        shared.needs_survey = true;
    }
    BARRIER();
    if (!shared.needs_survey) {
        return;
    }
    float highest[2] = {UNSEEN, UNSEEN};
    float totals[2] = {};
    float sums[2] = {};
    for (int key = g.any.x, side = 0; key < g.any.y; key += STEP, side ^= 1) {
        float scores[BLOCKS][4] = {};
        float slopes[BLOCKS][4] = {};
        uint seen = find_scores(arguments, scores, shared, g, side, key);
        multiply_rows(slopes, shared.seed, shared.v[side]);
        if (!FILLS) {
            keep_seen(slopes, seen);
        }
        UNROLL for (uint half = 0; half < 2; half++) {
            sums[half] *= weigh_row(scores, half, highest[half], totals[half]);
        }
        EACH_ELEMENT {
            sums[n % 4 / 2] = fmaf(scores[n / 4][n % 4], slopes[n / 4][n % 4], sums[n % 4 / 2]);
        }
    }
    UNROLL for (uint half = 0; half < 2; half++) {
        float total = row_sum(totals[half]);
        float expected = row_sum(sums[half]) / total;
        if (total != 0) {
            notes[half] = {logf(total), expected, g.ranges[half], highest[half]};
        }
    }
    finish_copies();
    BARRIER();
    start_keys(arguments, shared, g, 0, g.any.x);
}

#endif

FUNCTION void store_changes(TAKES_ARGUMENTS const float (&changes)[BLOCKS][4], const query_group &g,
                            int first_key) {
    UNROLL for (uint n = 0; n < 4 * BLOCKS; n += 1 + PAIRS_IN_VECTORS) {
        int query = g.own + query_of(n);
        int key = first_key + key_of(n);
        if (query >= QUERIES || key >= KEYS) {
            continue;
        }
        u64 step = PAIRS_IN_VECTORS ? BIAS_BYTES : KEY_STRIDE(DBIAS);
        u64 address =
            ROW_ADDRESS(DBIAS, g.batch, g.head, query) + step * first_key + step * key_of(n);
        float own = changes[n / 4][n % 4];
        float next = changes[n / 4][n % 4 | 1];
        if (BIAS_BYTES == 4 && PAIRS_IN_VECTORS) {
            store_64(address, uvec2(f32_bits(own), f32_bits(next)));
        } else if (BIAS_BYTES == 4 || PAIRS_IN_VECTORS) {
            store_32(address, BIAS_BYTES == 4 ? f32_bits(own) : pack_pair<BRAIN>(own, next));
        } else {
            store_16(address, pack_pair<BRAIN>(own, 0));
        }
    }
}

FUNCTION void run_group(TAKES_ARGUMENTS shared_tiles &shared) {
    query_group g = start_group(arguments, shared);
    start_tile(shared.seed, HEAD_ADDRESS(SEED, g.batch, g.head), TIME_STRIDE(SEED), g.own, QUERIES);
    query_note notes[2];
    bool is_trusted = take_notes(arguments, notes, g);
#if SURVEYS
    survey(arguments, notes, shared, g, !is_trusted);
#endif
    UNROLL for (uint half = 0; half < 2; half++) {
        int query = g.own + own_row(half);
        if (query < QUERIES && LANE % 4 == 0) {
            AT(query_note, NOTE_ADDRESS(g.batch, g.head, query, sizeof(query_note))) = notes[half];
        }
    }
    if (!HAS(DQ) && !WANTS_BIAS) {
        return;
    }
    float dq[PADDED(KEY_WIDTH) / 8][4] = {};
    for (int key = g.any.x, side = 0; key < g.any.y; key += STEP, side ^= 1) {
        float scores[BLOCKS][4] = {};
        float slopes[BLOCKS][4] = {};
        uint seen = find_scores(arguments, scores, shared, g, side, key);
        multiply_rows(slopes, shared.seed, shared.v[side]);
        EACH_ELEMENT {
            const query_note &note = notes[n % 4 / 2];
            float &score = scores[n / 4][n % 4];
            score = weight_of(score, note) * (slopes[n / 4][n % 4] - note.expected);
        }
        if (FILLS || WANTS_BIAS) {
            keep_seen(scores, seen);
        }
        if (WANTS_BIAS) {
            store_changes(arguments, scores, g, key);
        }
        add_weighted(dq, scores, shared.k[side]);
    }
    UNROLL for (uint half = 0; half < 2; half++) {
        int query = g.own + own_row(half);
        if (query < QUERIES && HAS(DQ)) {
            store_row<KEY_WIDTH>(ROW_ADDRESS(DQ, g.batch, g.head, query), dq, half, SCALE);
        }
    }
}

#endif
#endif

static_assert(sizeof(shared_tiles) <= SHARED_BYTES, "the host asks for too little shared memory");

KERNEL {
    run_group(arguments, *(shared_tiles *)shared_memory());
    finish_copies();
}
