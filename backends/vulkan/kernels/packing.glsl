/* One pass over an operand, run by run. Runs lie along an axis of LENGTH elements
 * that are STEP apart, and the other five axes form LINE_COUNT lines.
 *
 * If PACKS, it copies the lines to PACKED, padded with zeros to whole runs. If INSPECTS, each
 * workgroup stores in VERDICTS whether it met an element that is not finite. */

#define LINE_RUNS ((uint(LENGTH) + 7u) / 8u)

int line_offset(uint line) {
    int offset = 0;
    UNROLL for (int axis = 4; axis >= 0; axis--) {
        offset += int(line % uint(EXTENTS[axis])) * STEPS[axis];
        line /= uint(EXTENTS[axis]);
    }
    return offset;
}

Run read_run(uint line, int first) {
    u64 start = SOURCE + u64(i64(line_offset(line)) * i64(size_of(TYPE)));
#if PACKS
    Run run = run_of_zeros();
    UNROLL for (int i = 0; i < 8; i++) {
        int offset = min(first + i, LENGTH - 1) * STEP;
        uint bits = uint(load_bits(start + u64(i64(offset) * i64(size_of(TYPE))), size_of(TYPE)));
        put_element(run, uint(i), first + i < LENGTH ? bits : 0u);
    }
    return run;
#else
    return load_run(start + u64(first) * size_of(TYPE), true);
#endif
}

/* An exponent of all ones carries into the sign's place. */
bool is_finite(Run run) {
    const uint exponents = TYPE == F32 ? 0x7f800000u : TYPE == BF16 ? 0x7f807f80u : 0x7c007c00u;
    const uint ones = exponents & ~(exponents << 1);
    uvec4 carried = uvec4(0);
    UNROLL for (uint i = 0u; i < PLANES; i++) {
        carried |= (run.bits[i] & exponents) + ones;
    }
    return (carried & exponents + ones) == uvec4(0);
}

shared uint verdict;

KERNEL {
    bool all_finite = true;
    /* NEIGHBOURS threads take the same run of lines that lie side by side in the operand. */
    uint count = (uint(LINE_COUNT) + NEIGHBOURS - 1u) / NEIGHBOURS * NEIGHBOURS * LINE_RUNS;
    for (uint index = GROUP_ID * WORKGROUP_SIZE + THREAD_ID; index < count;
         index += GROUP_COUNT * WORKGROUP_SIZE) {
        uint line = index / NEIGHBOURS / LINE_RUNS * NEIGHBOURS + index % NEIGHBOURS;
        uint along = index / NEIGHBOURS % LINE_RUNS;
        if (line >= uint(LINE_COUNT)) {
            continue;
        }
        Run run = read_run(line, int(8u * along));
        all_finite = all(bvec2(all_finite, is_finite(run)));
        UNROLL for (uint i = 0u; i < PACKS * PLANES; i++) {
            store_128(PACKED + 16ul * ((line * LINE_RUNS + along) * PLANES + i), run.bits[i]);
        }
    }
#if INSPECTS
    if (THREAD_ID == 0u) {
        verdict = 0u;
    }
    BARRIER();
    if (!all_finite) {
        atomicOr(verdict, 1u);
    }
    BARRIER();
    if (THREAD_ID == 0u) {
        store_32(VERDICTS + 4ul * GROUP_ID, verdict);
    }
#endif
}
