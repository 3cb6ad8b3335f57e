/* ROW_SCATTER. Expects the elements `index` and `element`, combine, SPAN, and one of:
 *
 *   ATOMIC    adds each update as it comes;
 *   SCANNING  for a few updates: the thread of a row's first update finds and applies the others;
 *   SORTED    follows the kit's sort of the indices: the thread at the start of each row's run
 *             applies the run in order. A long run is cut at multiples of `chunk`, and
 *   PIECES    has combined each piece but the first.
 *
 * In the last two a thread has SPAN columns, `lanes` apart. */

struct scatter_arguments {
    u64 count, width, table_rows;
    u64 indices;
    i64 index_step;
    u64 updates;
    i64 update_row, update_step;
    u64 table;
    i64 table_row, table_step;
    u64 sorted;
    u64 lanes, places, chunk, pieces;
};

#define DROPPED (~0ul)

FUNCTION u64 row_of(const scatter_arguments &p, u64 update) {
    u64 row = i64(signed_index(load_index(p.indices, update * p.index_step)));
    return row < p.table_rows ? row : DROPPED;
}

FUNCTION element update_at(const scatter_arguments &p, u64 update, u64 column) {
    return load_element(p.updates, update * p.update_row + column * p.update_step);
}

#if defined(ATOMIC)

FUNCTION void apply(const scatter_arguments &p, u64 update, u64 column) {
    u64 row = row_of(p, update);
    if (row != DROPPED) {
        u64 offset = (row * p.table_row + column * p.table_step) * sizeof(element);
        atomicAdd(&AT(element, p.table + offset), update_at(p, update, column));
    }
}

#elif defined(SCANNING)

FUNCTION void apply(const scatter_arguments &p, u64 update, u64 column) {
    u64 row = row_of(p, update);
    bool first = row != DROPPED;
    for (u64 other = 0; other < update; other++) {
        first &= row_of(p, other) != row;
    }
    if (!first) {
        return;
    }
    i64 place = row * p.table_row + column * p.table_step;
    element total = load_element(p.table, place);
    for (u64 other = update; other < p.count; other++) {
        if (row_of(p, other) == row) {
            total = combine(total, update_at(p, other, column));
        }
    }
    store_element(p.table, place, total);
}

#else

FUNCTION u64 sorted_row(const scatter_arguments &p, u64 place) {
    return AT(const u64, p.sorted + 8 * place);
}

FUNCTION u64 sorted_update(const scatter_arguments &p, u64 place) {
    return AT(const uint, p.sorted + 8 * p.count + 4 * place);
}

/* Knowing where the run ends lets the loads of several updates be in flight at once. */
FUNCTION u64 end_of_run(const scatter_arguments &p, u64 start, u64 row) {
    u64 step = 1;
    while (start + step < p.count && sorted_row(p, start + step) == row) {
        start += step;
        step *= 2;
    }
    for (step /= 2; step > 0; step /= 2) {
        start += start + step < p.count && sorted_row(p, start + step) == row ? step : 0;
    }
    return start + 1;
}

/* A column past the row's end repeats the last. */
FUNCTION u64 column_of(const scatter_arguments &p, u64 lane, uint number) {
    u64 column = lane + number * p.lanes;
    return column < p.width ? column : p.width - 1;
}

FUNCTION element &piece_at(const scatter_arguments &p, u64 chunk, u64 column) {
    return AT(element, p.pieces + (chunk * p.width + column) * sizeof(element));
}

FUNCTION void combine_updates(const scatter_arguments &p, u64 start, u64 end, u64 lane,
                              element *totals) {
#pragma unroll 4
    for (u64 n = start; n < end; n++) {
        u64 update = sorted_update(p, n);
        UNROLL for (uint i = 0; i < SPAN; i++) {
            totals[i] = combine(totals[i], update_at(p, update, column_of(p, lane, i)));
        }
    }
}

#if defined(PIECES)

FUNCTION void apply(const scatter_arguments &p, u64 chunk, u64 lane) {
    u64 start = chunk * p.chunk;
    u64 row = sorted_row(p, start);
    if (chunk == 0 || row == p.table_rows || sorted_row(p, start - 1) != row) {
        return;
    }
    element totals[SPAN];
    UNROLL for (uint i = 0; i < SPAN; i++) {
        totals[i] = update_at(p, sorted_update(p, start), column_of(p, lane, i));
    }
    u64 end = end_of_run(p, start, row);
    combine_updates(p, start + 1, end < start + p.chunk ? end : start + p.chunk, lane, totals);
    UNROLL for (uint i = 0; i < SPAN; i++) {
        if (lane + i * p.lanes < p.width) {
            piece_at(p, chunk, lane + i * p.lanes) = totals[i];
        }
    }
}

#else

FUNCTION void apply(const scatter_arguments &p, u64 start, u64 lane) {
    u64 row = sorted_row(p, start);
    if (row == p.table_rows || (start > 0 && sorted_row(p, start - 1) == row)) {
        return;
    }
    element totals[SPAN];
    UNROLL for (uint i = 0; i < SPAN; i++) {
        totals[i] = load_element(p.table, row * p.table_row + column_of(p, lane, i) * p.table_step);
    }
    u64 end = end_of_run(p, start, row);
    u64 cut = (start | (p.chunk - 1)) + 1;
    combine_updates(p, start, end < cut ? end : cut, lane, totals);
    for (; cut < end; cut += p.chunk) {
        UNROLL for (uint i = 0; i < SPAN; i++) {
            totals[i] = combine(totals[i], piece_at(p, cut / p.chunk, column_of(p, lane, i)));
        }
    }
    UNROLL for (uint i = 0; i < SPAN; i++) {
        u64 column = lane + i * p.lanes;
        if (column < p.width) {
            store_element(p.table, row * p.table_row + column * p.table_step, totals[i]);
        }
    }
}

#endif
#endif

KERNEL {
    const scatter_arguments &p = (const scatter_arguments &)arguments;
    for (u64 n = u64(GROUP_ID) * WORKGROUP_SIZE + THREAD_ID; n < p.places * p.lanes;
         n += u64(GROUP_COUNT) * WORKGROUP_SIZE) {
        apply(p, n / p.lanes, n % p.lanes);
    }
}
