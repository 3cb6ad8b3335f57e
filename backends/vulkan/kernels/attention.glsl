/* The quick passes of attention, which never store the scores. The kit's attention.cu names the
 * passes, the arguments and the options. One workgroup writes each row, so the same inputs give the
 * same bits.
 *
 * With surveys, QUERY_GRADIENT is compiled twice. The first, with ONLY_SURVEYS, leaves notes on the
 * queries whose log-sum-exp is not trusted. As a branch of the second it goes wrong on NVIDIA's
 * driver 580. */

#define NOTE_BYTES (SURVEYS != 0 ? 32ul : 16ul)
#define HEAD_OF(part, batch, head, width)                                                          \
    Rows(HEAD_ADDRESS(part, batch, head), TIME_STRIDE(part), width)
#define BIAS_TYPE (BIAS_BYTES == 2 ? TYPE : F32)

/* ---- Scores ---- */

/* Unless they may be huge, scores are kept in units of log 2. */
#if SURVEYS
#define SCORE_SCALE SCALE
#define exponential(x) exp2((x) * LOG2_E)
#else
#define SCORE_SCALE SCALE_IN_BITS
#define exponential exp2
#endif

/* With surveys, the log-sum counts from the highest score. */
vec4 weights_of(vec4 scores, vec4 highest, vec4 log_sums) {
    return exponential((SURVEYS != 0 ? scores - highest : scores) - log_sums);
}

ivec2 range_of(uint batch, int query) {
    return ivec2(visible_keys(batch, query));
}

/* A share has no more elements than a word has bits. */
#define EACH_ELEMENT EACH_ROW EACH_QUAD UNROLL for (uint e = 0u; e < 4u; e++)
#define ELEMENT_BIT (1u << ((i * QUADS_EACH + j) * 4u + e))

/* Those of the current head. */
Rows mask;
Rows bias;

void start_head(uint batch, uint head) {
    mask = HEAD_OF(MASK, batch, head, 0u);
    bias = HEAD_OF(BIAS, batch, head, 0u);
}

/* Which of the thread's elements is which pair of the step. */
#if PASS == KEY_GRADIENTS
#define QUERY_OF(e) int(4u * OWN_QUAD(j) + (e))
#define KEY_OF(e) int(OWN_ROW(i))
#else
#define QUERY_OF(e) int(OWN_ROW(i))
#define KEY_OF(e) int(4u * OWN_QUAD(j) + (e))
#endif
#define IN_QUADS (PAIRS_IN_VECTORS != 0 && PASS != KEY_GRADIENTS)

/* A pair past the end reads the last one, so that the loads need no branch. */
u64 pair_address(Rows rows, bool by_query, u64 step, int query, int key) {
    u64 column = u64(uint(min(key, KEYS - (IN_QUADS ? 4 : 1))));
    return address_in(rows, by_query ? min(query, QUERIES - 1) : 0, 0u) + step * column;
}

#define BIAS_ADDRESS(e)                                                                            \
    pair_address(bias, BIAS_BY_QUERY != 0, PAIRS_IN_VECTORS != 0 ? u64(BIAS_BYTES) : KEY_STRIDE(BIAS), \
                 query + QUERY_OF(e), key + KEY_OF(e))
#define MASK_ADDRESS(e)                                                                            \
    pair_address(mask, MASK_BY_QUERY != 0, PAIRS_IN_VECTORS != 0 ? 1ul : KEY_STRIDE(MASK),         \
                 query + QUERY_OF(e), key + KEY_OF(e))

/* The thread's share of the bias and of the mask. It is on its way while the products are taken. */
Share biases;
uvec4 masks[ROWS_EACH][QUADS_EACH];

/* For the step that begins with this query and this key. */
void fetch_pairs(int query, int key) {
    EACH_ROW EACH_QUAD {
#if BIAS_BYTES
        biases.at[i][j] = IN_QUADS ? load_quad(BIAS_ADDRESS(0u), BIAS_TYPE)
                                   : vec4(load_number(BIAS_ADDRESS(0u), BIAS_TYPE),
                                          load_number(BIAS_ADDRESS(1u), BIAS_TYPE),
                                          load_number(BIAS_ADDRESS(2u), BIAS_TYPE),
                                          load_number(BIAS_ADDRESS(3u), BIAS_TYPE));
#endif
#if HAS_MASK
        masks[i][j] = IN_QUADS ? uvec4(load_32(MASK_ADDRESS(0u))) & uvec4(0xff) << uvec4(0, 8, 16, 24)
                               : uvec4(load_8(MASK_ADDRESS(0u)), load_8(MASK_ADDRESS(1u)),
                                       load_8(MASK_ADDRESS(2u)), load_8(MASK_ADDRESS(3u)));
#endif
    }
}

/* Applies them to scaled scores. Returns a bit for each element that the mask shows. */
uint adjust(inout Share scores) {
    uint shown = 0u;
    EACH_ELEMENT {
        if (BIAS_BYTES != 0) {
            scores.at[i][j][e] += biases.at[i][j][e];
        }
        bool is_shown = HAS_MASK == 0 || masks[i][j][e] != 0u;
        scores.at[i][j][e] = is_shown ? scores.at[i][j][e] : FILL;
        shown |= is_shown ? ELEMENT_BIT : 0u;
    }
    return shown;
}

/* Returns whether the key is outside the range, and so hidden. */
bool hide(inout float score, ivec2 range, int key) {
    bool is_hidden = key < range.x || key >= range.y;
    score = is_hidden ? UNSEEN : score;
    return is_hidden;
}

/* A key with the score FILL has a weight, but that score has no gradient. */
void keep_seen(inout Share changes, uint seen) {
    EACH_ELEMENT {
        changes.at[i][j][e] = (seen & ELEMENT_BIT) != 0u ? changes.at[i][j][e] : 0.0;
    }
}

/* ---- Rows ---- */

#if LANES > SUBGROUP_SIZE
shared float exchanged[WORKGROUP_SIZE];

float from_lane(float x, uint distance) {
    BARRIER();
    exchanged[THREAD] = x;
    BARRIER();
    return exchanged[THREAD ^ distance];
}
#else
#define from_lane shuffle_xor
#endif

float row_sum(float x) {
    UNROLL for (uint distance = 1u; distance < LANES; distance *= 2u) {
        x += from_lane(x, distance);
    }
    return x;
}

/* A NaN may be lost here, but its weight is NaN whatever the shift. */
float row_maximum(float x) {
    UNROLL for (uint distance = 1u; distance < LANES; distance *= 2u) {
        x = max(x, from_lane(x, distance));
    }
    return x;
}

float quad_sum(vec4 x) {
    return (x.x + x.y) + (x.z + x.w);
}

void store_sums(uint side, Rows rows, int own, int end, float factor) {
    [[dont_unroll]] for (uint piece = 0u; piece < PIECES; piece++) {
        Share found = sums_from(side, piece);
        EACH_ROW {
            int row = own + int(OWN_ROW(i));
            EACH_QUAD {
                if (row < end) {
                    write_quad(rows, row, piece * STEP + 4u * OWN_QUAD(j), found.at[i][j] * factor);
                }
            }
        }
    }
}

/* A note holds a query's log-sum, the mean of its weights' gradients, and its range. With surveys
 * it has 16 more bytes, for the highest score. */
u64 note_address(uint batch, uint head, int query) {
    return NOTE_ADDRESS(batch, head, query, NOTE_BYTES);
}

#if PASS == KEY_GRADIENTS

shared vec4 log_sums[STEP / 4];
shared vec4 means[STEP / 4];
shared ivec2 ranges[STEP];
#if SURVEYS
shared vec4 highest[STEP / 4];
#endif

/* The first query whose range has passed `key`: with its start for `edge` 0, else with its end. */
int first_query_past(uint batch, int key, uint edge) {
    int low = 0;
    for (int high = QUERIES; low < high;) {
        int middle = low + (high - low) / 2;
        bool is_past = range_of(batch, middle)[edge] > key;
        high = is_past ? middle : high;
        low = is_past ? low : middle + 1;
    }
    return low;
}

uvec4 fetch_note(u64 notes, int first, int end) {
    int query = first + int(THREAD);
    return THREAD < STEP && query < end ? load_128(notes + u64(query) * NOTE_BYTES) : uvec4(0);
}

void share_note(uvec4 note) {
    if (THREAD < STEP) {
        log_sums[THREAD / 4u][THREAD % 4u] = f32_from_bits(note.x);
        means[THREAD / 4u][THREAD % 4u] = f32_from_bits(note.y);
        ranges[THREAD] = ivec2(note.zw);
    }
}

/* Of the queries from `query` on. Returns a bit for each element that is seen. */
uint find_weights(int own, int query, float scale, out Share weights) {
    fetch_pairs(query, own);
    weights = products(0u);
    EACH_ROW EACH_QUAD {
        weights.at[i][j] = SURVEYS != 0 ? weights.at[i][j] * scale
                                        : fma(weights.at[i][j], vec4(scale), -log_sums[OWN_QUAD(j)]);
    }
    uint seen = adjust(weights);
    /* Queries past the end have empty ranges. */
    ivec2 last = ranges[STEP - 1];
    if (last.x > own || min(ranges[0].y, last.y) < own + OWN) {
        EACH_ELEMENT {
            seen &= hide(weights.at[i][j][e], ranges[QUERY_OF(e)], own + KEY_OF(e)) ? ~ELEMENT_BIT : ~0u;
        }
    }
    EACH_ROW EACH_QUAD {
#if SURVEYS
        weights.at[i][j] =
            weights_of(weights.at[i][j], highest[OWN_QUAD(j)], log_sums[OWN_QUAD(j)]);
#else
        weights.at[i][j] = exp2(weights.at[i][j]);
#endif
    }
    return seen;
}

void add_head(uint batch, uint head, int own, int first, int end) {
    Rows queries = HEAD_OF(Q, batch, head, KEY_WIDTH);
    Rows seeds = HEAD_OF(SEED, batch, head, VALUE_WIDTH);
    start_head(batch, head);
    u64 notes = note_address(batch, head, 0);
    float scale = SCORE_SCALE;
    fetch_passing(queries, seeds, first, end);
    uvec4 note = fetch_note(notes, first, end);
    for (int query = first; query < end; query += STEP) {
        BARRIER();
        share_passing();
        share_note(note);
#if SURVEYS
        if (THREAD < STEP) {
            highest[THREAD / 4u][THREAD % 4u] = f32_from_bits(fetch_note(notes + 16ul, query, end).x);
        }
#endif
        BARRIER();
        fetch_passing(queries, seeds, query + STEP, end);
        note = fetch_note(notes, query + STEP, end);
        Share weights;
        uint seen = find_weights(own, query, scale, weights);
        add_weighted(1u, weights);
        Share slopes = products(1u);
        EACH_ROW EACH_QUAD {
            weights.at[i][j] *= slopes.at[i][j] - means[OWN_QUAD(j)];
        }
        if (FILLS != 0) {
            keep_seen(weights, seen);
        }
        add_weighted(0u, weights);
    }
}

KERNEL {
    uint tile_count = uint(KEYS + OWN - 1) / OWN;
    int own = int(GROUP_ID % tile_count) * OWN;
    uint key_head = GROUP_ID / tile_count % KEY_HEADS;
    uint batch = GROUP_ID / tile_count / KEY_HEADS;
    int seen = range_of(batch, QUERIES - 1).y;
    keep(0u, HEAD_OF(K, batch, key_head, KEY_WIDTH), own, seen);
    keep(1u, HEAD_OF(V, batch, key_head, VALUE_WIDTH), own, seen);
    clear(0u);
    clear(1u);
    int first = first_query_past(batch, own, 1u);
    int end = first_query_past(batch, own + OWN - 1, 0u);
    uint sharing = QUERY_HEADS / KEY_HEADS;
    for (uint n = 0u; n < sharing; n++) {
        add_head(batch, key_head * sharing + n, own, first, end);
    }
    store_sums(0u, HEAD_OF(DK, batch, key_head, KEY_WIDTH), own, HAS(DK) ? KEYS : 0, SCALE);
    store_sums(1u, HEAD_OF(DV, batch, key_head, VALUE_WIDTH), own, HAS(DV) ? KEYS : 0, 1.0);
}

#else

/* The queries that a workgroup owns, and the keys that pass by. */
uint batch;
uint head;
int own;
ivec2 seen_by_some;
ivec2 seen_by_all;
ivec2 ranges[ROWS_EACH];
Rows keys;
Rows values;
float score_scale;

/* Later queries see more keys, so they go first. */
void place_group() {
    uint tile_count = uint(QUERIES + OWN - 1) / OWN;
    own = int(tile_count - 1u - GROUP_ID % tile_count) * OWN;
    head = GROUP_ID / tile_count % QUERY_HEADS;
    batch = GROUP_ID / tile_count / QUERY_HEADS;
}

void start_group() {
    uint key_head = head / (QUERY_HEADS / KEY_HEADS);
    keys = HEAD_OF(K, batch, key_head, KEY_WIDTH);
    values = HEAD_OF(V, batch, key_head, VALUE_WIDTH);
    start_head(batch, head);
    score_scale = SCORE_SCALE;
    ivec2 first = range_of(batch, own);
    ivec2 last = range_of(batch, own + OWN - 1);
    /* The bias has a gradient of 0 for the other keys, which must be stored too. */
    seen_by_some = WANTS_BIAS != 0 ? ivec2(0, KEYS) : ivec2(first.x, last.y);
    seen_by_all = ivec2(last.x, first.y);
    EACH_ROW {
        ranges[i] = range_of(batch, own + int(OWN_ROW(i)));
    }
    fetch_passing(keys, values, seen_by_some.x, seen_by_some.y);
    keep(0u, HEAD_OF(Q, batch, head, KEY_WIDTH), own, QUERIES);
}

/* Moves on to the keys from `key` on. Returns a bit for each element that is seen. */
uint next_scores(int key, out Share scores) {
    BARRIER();
    share_passing();
    BARRIER();
    fetch_passing(keys, values, key + STEP, seen_by_some.y);
    fetch_pairs(own, key);
    scores = products(0u);
    EACH_ROW EACH_QUAD {
        /* Rounded here, or a huge score would differ from itself as the highest. */
        scores.at[i][j] *= score_scale;
    }
    uint seen = adjust(scores);
    if (key < seen_by_all.x || key + STEP > seen_by_all.y) {
        EACH_ELEMENT {
            seen &= hide(scores.at[i][j][e], ranges[i], key + KEY_OF(e)) ? ~ELEMENT_BIT : ~0u;
        }
    }
    return seen;
}

/* Each row's highest score so far, and the thread's part of the total of its weights. */
float highest[ROWS_EACH];
float totals[ROWS_EACH];

void start_weighing() {
    EACH_ROW {
        highest[i] = UNSEEN;
        totals[i] = 0.0;
    }
}

/* Makes more scores into weights, and gives what a new highest multiplies the earlier ones by. */
void weigh(inout Share scores, out float decays[ROWS_EACH]) {
    EACH_ROW {
        vec4 tops = vec4(highest[i]);
        EACH_QUAD {
            tops = max(tops, scores.at[i][j]);
        }
        float top = row_maximum(max(max(tops.x, tops.y), max(tops.z, tops.w)));
        float shift = top == UNSEEN ? 0.0 : top;
        decays[i] = exponential(highest[i] - shift);
        highest[i] = top;
        totals[i] *= decays[i];
        EACH_QUAD {
            scores.at[i][j] = exponential(scores.at[i][j] - shift);
            totals[i] += quad_sum(scores.at[i][j]);
        }
    }
}

#if PASS == FORWARD

KERNEL {
    place_group();
    start_group();
    clear(1u);
    start_weighing();
    float factors[ROWS_EACH];
    uint seeing = 0u;
    for (int key = seen_by_some.x; key < seen_by_some.y; key += STEP) {
        Share scores;
        seeing |= next_scores(key, scores);
        weigh(scores, factors);
        scale_sums(1u, factors);
        add_weighted(1u, scores);
    }
    EACH_ROW {
        float total = row_sum(totals[i]);
#if HAS_MASK && !FILLS
        uint row_bits = seeing >> i * QUADS_EACH * 4u << (32u - QUADS_EACH * 4u);
        bool sees_some = row_sum(float(row_bits != 0u)) != 0.0;
#else
        bool sees_some = ranges[i].x < ranges[i].y;
#endif
        factors[i] = total != 0.0 ? quotient_f32(1.0, total)
                                  : f32_from_bits(sees_some && SAFE == 0 ? 0x7fc00000u : 0u);
        int query = own + int(OWN_ROW(i));
        if (HAS(LOG_SUM) && query < QUERIES && LANE == 0u) {
            store_32(address_in(HEAD_OF(LOG_SUM, batch, head, 0u), query, 0u),
                     f32_bits(fma(highest[i], SURVEYS != 0 ? 1.0 : LN_2, log_f32(total))));
        }
    }
    scale_sums(1u, factors);
    store_sums(1u, HEAD_OF(RESULT, batch, head, VALUE_WIDTH), own, QUERIES, 1.0);
}

#else

/* Each row's log-sum, and the mean of its weights' gradients. */
vec2 notes[ROWS_EACH];

float load_log_sum(int query) {
    return f32_from_bits(load_32(ROW_ADDRESS(LOG_SUM, batch, head, query)));
}

/* A query that weighs no key has -inf, for which any finite number will do. */
bool is_trusted(float log_sum) {
    return log_sum == UNSEEN || abs(log_sum) <= LARGEST_TRUSTED;
}

void store_note(uint i) {
    int query = own + int(OWN_ROW(i));
    if (query < QUERIES && LANE == 0u) {
        store_128(note_address(batch, head, query), uvec4(f32_bits(notes[i]), ranges[i]));
        if (SURVEYS != 0) {
            store_32(note_address(batch, head, query) + 16ul, f32_bits(highest[i]));
        }
    }
}

#if ONLY_SURVEYS

shared uvec4 needs_survey;

KERNEL {
    place_group();
    needs_survey.x = 0u;
    BARRIER();
    EACH_ROW {
        if (!is_trusted(load_log_sum(min(own + int(OWN_ROW(i)), QUERIES - 1)))) {
            needs_survey.x = 1u;
        }
    }
    BARRIER();
    if (needs_survey.x == 0u) {
        return;
    }
    start_group();
    keep(1u, HEAD_OF(SEED, batch, head, VALUE_WIDTH), own, QUERIES);
    start_weighing();
    float weighted[ROWS_EACH];
    EACH_ROW {
        weighted[i] = 0.0;
    }
    for (int key = seen_by_some.x; key < seen_by_some.y; key += STEP) {
        Share scores;
        float decays[ROWS_EACH];
        uint seen = next_scores(key, scores);
        weigh(scores, decays);
        Share slopes = products(1u);
        if (FILLS == 0) {
            keep_seen(slopes, seen);
        }
        EACH_ROW {
            weighted[i] *= decays[i];
            EACH_QUAD {
                weighted[i] += quad_sum(scores.at[i][j] * slopes.at[i][j]);
            }
        }
    }
    EACH_ROW {
        float total = row_sum(totals[i]);
        notes[i] = vec2(log_f32(total), quotient_f32(row_sum(weighted[i]), total));
        store_note(i);
    }
}

#else

/* From the forward pass's results, or else from the survey. */
void take_notes() {
    Rows attended = HEAD_OF(RESULT, batch, head, VALUE_WIDTH);
    Rows seeds = HEAD_OF(SEED, batch, head, VALUE_WIDTH);
    EACH_ROW {
        int query = min(own + int(OWN_ROW(i)), QUERIES - 1);
        vec4 terms = vec4(0);
        UNROLL_ON_GPUS for (uint j = 0u; j < WIDTH / 4 / LANES; j++) {
            uint column = 4u * OWN_QUAD(j);
            terms = fma(read_quad(attended, query, column), read_quad(seeds, query, column), terms);
        }
        float log_sum = load_log_sum(query);
        float shift = log_sum == UNSEEN ? 0.0 : log_sum;
        notes[i] = vec2(SURVEYS != 0 ? shift : shift * LOG2_E, row_sum(quad_sum(terms)));
        highest[i] = 0.0;
        if (SURVEYS != 0 && !is_trusted(log_sum)) {
            notes[i] = f32_from_bits(load_64(note_address(batch, head, query)));
            highest[i] = f32_from_bits(load_32(note_address(batch, head, query) + 16ul));
        }
    }
}

void store_changes(Share changes, int first_key) {
    EACH_ELEMENT {
        int query = own + QUERY_OF(e);
        int key = first_key + KEY_OF(e);
        if (query < QUERIES && key < KEYS && (e == 0u || !IN_QUADS)) {
            u64 address = PAIR_ADDRESS(DBIAS, batch, head, query, key);
            if (IN_QUADS) {
                store_quad(address, BIAS_TYPE, changes.at[i][j]);
            } else {
                store_number(address, BIAS_TYPE, changes.at[i][j][e]);
            }
        }
    }
}

KERNEL {
    place_group();
    start_group();
    keep(1u, HEAD_OF(SEED, batch, head, VALUE_WIDTH), own, QUERIES);
    take_notes();
    EACH_ROW {
        store_note(i);
    }
    clear(0u);
    int end = HAS(DQ) || WANTS_BIAS != 0 ? seen_by_some.y : 0;
    for (int key = seen_by_some.x; key < end; key += STEP) {
        Share scores;
        uint seen = next_scores(key, scores);
        Share slopes = products(1u);
        EACH_ROW EACH_QUAD {
            vec4 weights = weights_of(scores.at[i][j], vec4(highest[i]), vec4(notes[i].x));
            slopes.at[i][j] = weights * (slopes.at[i][j] - notes[i].y);
        }
        if (FILLS != 0 || WANTS_BIAS != 0) {
            keep_seen(slopes, seen);
        }
        if (WANTS_BIAS != 0) {
            store_changes(slopes, key);
        }
        add_weighted(0u, slopes);
    }
    store_sums(0u, HEAD_OF(DQ, batch, head, KEY_WIDTH), own, HAS(DQ) ? QUERIES : 0, SCALE);
}

#endif
#endif
#endif
