/* Does a pass of attention again, by its definition, for the key heads that the inspection has
 * found fault with. That is rare, so it is one short kernel for all passes and shapes, which
 * compiles quickly. It adds no term for a hidden key, and trusts neither the result nor the
 * log-sum-exp.
 *
 * In the common subset of CUDA C and GLSL. It follows attention.cu, and expects ELEMENT_BYTES,
 * UNIT_BYTES and load_unit (see inspection.cu), and widen_bits and narrow_bits for one element.
 *
 * LANES threads share a query or a key. Each weighs one of the rows that pass, and then sums its
 * own columns of them all. */

#define WHICH_PASS int(ARGUMENT(73))
#define SLICES uint(ARGUMENT(74)) /* workgroups for each key head */
#define HAS_FILL (ARGUMENT(75) != u64(0))
#define IS_BIAS_WIDE (ARGUMENT(76) != u64(0))
#define IS_SAFE (ARGUMENT(77) != u64(0))

#define LANES 16u
#define ROWS (uint(WORKGROUP_SIZE) / LANES)
#define COLUMNS_EACH 8u
#define CAREFUL_NOTE_BYTES 32u

/* Whether a pair has a weight, and whether its score depends on q and k. */
#define WEIGHED 1u
#define SEEN 2u

SHARED float offers[3][WORKGROUP_SIZE];
SHARED uint standings[WORKGROUP_SIZE];

/* Of some keys: the highest score, and the sums of their weights and of those times the weights'
 * gradients, both relative to it. */
struct survey {
    float highest;
    float total;
    float expected;
};

FUNCTION float shift_for(float highest) {
    return highest == UNSEEN ? 0.0f : highest;
}

FUNCTION survey merge(survey known, float highest, float total, float expected) {
    float top = highest > known.highest ? highest : known.highest;
    float decay = exp_f32(known.highest - shift_for(top));
    float weight = exp_f32(highest - shift_for(top));
    known.highest = top;
    known.total = known.total * decay + total * weight;
    known.expected = known.expected * decay + expected * weight;
    return known;
}

FUNCTION float load_element(u64 address, bool is_wide) {
    return is_wide ? f32_from_bits(load_32(address)) : widen_bits(load_16(address));
}

FUNCTION void store_element(u64 address, bool is_wide, float x) {
    if (is_wide) {
        store_32(address, f32_bits(x));
    } else {
        store_16(address, narrow_bits(x));
    }
}

FUNCTION float add_products(float sum, uint a, uint b) {
    if (ELEMENT_BYTES == 4u) {
        return multiply_add_f32(f32_from_bits(a), f32_from_bits(b), sum);
    }
    sum = multiply_add_f32(widen_bits(a & 0xffffu), widen_bits(b & 0xffffu), sum);
    return multiply_add_f32(widen_bits(a >> 16), widen_bits(b >> 16), sum);
}

FUNCTION float row_product(u64 first, u64 second, uint width) {
    float sum = 0.0f;
    KEEP_LOOP for (uint offset = 0u; offset < width * ELEMENT_BYTES; offset += UNIT_BYTES) {
        uvec4 a = load_unit(first + u64(offset));
        uvec4 b = load_unit(second + u64(offset));
        sum += add_products(add_products(0.0f, a.x, b.x), a.y, b.y) +
               add_products(add_products(0.0f, a.z, b.z), a.w, b.w);
    }
    return sum;
}

/* The thread's columns of a row. */
struct columns {
    float at[COLUMNS_EACH];
};

#define EACH_COLUMN UNROLL for (uint n = 0u; n < COLUMNS_EACH; n++)
#define COLUMN (THREAD_ID % LANES + n * LANES)

FUNCTION columns add_row(columns sums, float factor, u64 row, uint width) {
    EACH_COLUMN {
        if (COLUMN < width) {
            float x = load_element(row + u64(COLUMN * ELEMENT_BYTES), ELEMENT_BYTES == 4u);
            sums.at[n] = multiply_add_f32(factor, x, sums.at[n]);
        }
    }
    return sums;
}

FUNCTION void store_columns(u64 row, uint width, columns sums) {
    EACH_COLUMN {
        if (COLUMN < width) {
            store_element(row + u64(COLUMN * ELEMENT_BYTES), ELEMENT_BYTES == 4u, sums.at[n]);
        }
    }
}

/* Merges the surveys of a query's lanes, and stores what other kernels need of the whole. */
FUNCTION survey conclude(TAKES_ARGUMENTS survey own, uint batch, uint head, int query) {
    BARRIER();
    offers[0][THREAD_ID] = own.highest;
    offers[1][THREAD_ID] = own.total;
    offers[2][THREAD_ID] = own.expected;
    BARRIER();
    uint first = THREAD_ID / LANES * LANES;
    survey whole;
    whole.highest = UNSEEN;
    whole.total = 0.0f;
    whole.expected = 0.0f;
    KEEP_LOOP for (uint other = first; other < first + LANES; other++) {
        whole = merge(whole, offers[0][other], offers[1][other], offers[2][other]);
    }
    whole.total = IS_SAFE && whole.total == 0.0f ? 1.0f : whole.total;
    whole.expected = divide_f32(whole.expected, whole.total);
    if (query < QUERIES && WHICH_PASS == QUERY_GRADIENT) {
        store_128(
            NOTE_ADDRESS(batch, head, query, CAREFUL_NOTE_BYTES),
            uvec4(f32_bits(whole.highest), f32_bits(whole.total), f32_bits(whole.expected), 0u));
    } else if (query < QUERIES && HAS(LOG_SUM)) {
        store_32(ROW_ADDRESS(LOG_SUM, batch, head, query),
                 f32_bits(whole.highest + log_f32(whole.total)));
    }
    return whole;
}

/* A query goes through the keys twice, first to survey them. A key goes through the queries of each
 * head that shares it. So one piece of code gives all scores, and they round alike. */
FUNCTION void redo_row(TAKES_ARGUMENTS uint batch, uint key_head, uint own_head, int own) {
    bool owns_key = WHICH_PASS == KEY_GRADIENTS;
    uint sharing = QUERY_HEADS / KEY_HEADS;
    columns by_scores;
    columns by_weights;
    EACH_COLUMN {
        by_scores.at[n] = 0.0f;
        by_weights.at[n] = 0.0f;
    }
    survey note;
    note.highest = UNSEEN;
    note.total = 0.0f;
    note.expected = 0.0f;
    KEEP_LOOP for (uint sweep = 0u; sweep < (owns_key ? sharing : 2u); sweep++) {
        bool surveys = !owns_key && sweep == 0u;
        uint head = key_head * sharing + (owns_key ? sweep : own_head);
        KEEP_LOOP for (int start = 0; start < (owns_key ? QUERIES : KEYS); start += int(LANES)) {
            int query = owns_key ? start + int(THREAD_ID % LANES) : own;
            int key = owns_key ? own : start + int(THREAD_ID % LANES);
            bool exists = query < QUERIES && key < KEYS;
            uvec2 range = visible_keys(WITH_ARGUMENTS batch, query);
            bool is_seen = exists && uint(key) >= range.x && uint(key) < range.y;
            if (is_seen && HAS(MASK)) {
                is_seen = load_8(PAIR_ADDRESS(MASK, batch, head, query, key)) != 0u;
            }
            bool is_weighed = HAS_FILL ? exists : is_seen;
            float score = is_weighed ? FILL : UNSEEN;
            float slope = 0.0f;
            if (is_seen) {
                score = SCALE * row_product(ROW_ADDRESS(Q, batch, head, query),
                                            ROW_ADDRESS(K, batch, key_head, key), KEY_WIDTH);
            }
            if (is_seen && HAS(BIAS)) {
                score += load_element(PAIR_ADDRESS(BIAS, batch, head, query, key), IS_BIAS_WIDE);
            }
            if (is_weighed && WHICH_PASS != FORWARD) {
                slope = row_product(ROW_ADDRESS(SEED, batch, head, query),
                                    ROW_ADDRESS(V, batch, key_head, key), VALUE_WIDTH);
            }
            if (surveys) {
                note = merge(note, score, is_weighed ? 1.0f : 0.0f, slope);
                continue;
            }
            if (is_weighed && owns_key) {
                uvec4 bits = load_128(NOTE_ADDRESS(batch, head, query, CAREFUL_NOTE_BYTES));
                note.highest = f32_from_bits(bits.x);
                note.total = f32_from_bits(bits.y);
                note.expected = f32_from_bits(bits.z);
            }
            float weight = divide_f32(exp_f32(score - shift_for(note.highest)), note.total);
            float change = weight * (slope - note.expected);
            if (exists && !owns_key && HAS(DBIAS)) {
                store_element(PAIR_ADDRESS(DBIAS, batch, head, query, key), IS_BIAS_WIDE,
                              is_seen ? change : 0.0f);
            }
            BARRIER();
            offers[0][THREAD_ID] = change * SCALE;
            offers[1][THREAD_ID] = weight;
            standings[THREAD_ID] = is_seen ? SEEN : is_weighed ? WEIGHED : 0u;
            BARRIER();
            KEEP_LOOP for (uint lane = 0u; lane < LANES; lane++) {
                uint other = THREAD_ID / LANES * LANES + lane;
                int row = start + int(lane);
                if (standings[other] == SEEN && WHICH_PASS != FORWARD) {
                    by_scores = add_row(by_scores, offers[0][other],
                                        owns_key ? ROW_ADDRESS(Q, batch, head, row)
                                                 : ROW_ADDRESS(K, batch, key_head, row),
                                        KEY_WIDTH);
                }
                if (standings[other] != 0u && WHICH_PASS != QUERY_GRADIENT) {
                    by_weights = add_row(by_weights, offers[1][other],
                                         owns_key ? ROW_ADDRESS(SEED, batch, head, row)
                                                  : ROW_ADDRESS(V, batch, key_head, row),
                                         VALUE_WIDTH);
                }
            }
        }
        if (surveys) {
            note = conclude(WITH_ARGUMENTS note, batch, head, own);
        }
    }
    uint head = key_head * sharing + own_head;
    bool exists = own < (owns_key ? KEYS : QUERIES);
    if (exists && (owns_key ? HAS(DK) : HAS(DQ))) {
        store_columns(owns_key ? ROW_ADDRESS(DK, batch, key_head, own)
                               : ROW_ADDRESS(DQ, batch, head, own),
                      KEY_WIDTH, by_scores);
    }
    if (exists && (owns_key ? HAS(DV) : WHICH_PASS == FORWARD)) {
        store_columns(owns_key ? ROW_ADDRESS(DV, batch, key_head, own)
                               : ROW_ADDRESS(RESULT, batch, head, own),
                      VALUE_WIDTH, by_weights);
    }
}

KERNEL {
    uint place = GROUP_ID / SLICES;
    uvec4 verdicts = load_128(VERDICTS + u64(place) * 16u);
    if ((verdicts.x | verdicts.y | verdicts.z | verdicts.w) == 0u) {
        return;
    }
    bool owns_keys = WHICH_PASS == KEY_GRADIENTS;
    uint tiles = (uint(owns_keys ? KEYS : QUERIES) + ROWS - 1u) / ROWS;
    uint heads = owns_keys ? 1u : QUERY_HEADS / KEY_HEADS;
    KEEP_LOOP for (uint tile = GROUP_ID % SLICES; tile < heads * tiles; tile += SLICES) {
        redo_row(WITH_ARGUMENTS place / KEY_HEADS, place % KEY_HEADS, tile / tiles,
                 int(tile % tiles * ROWS + THREAD_ID / LANES));
    }
}
