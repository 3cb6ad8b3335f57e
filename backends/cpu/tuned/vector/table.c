#include "backends/cpu/tuned/vector/isa.h"

void ISA(cpu_fill_loops)(cpu_loops *loops) {
    loops->name = ISA_NAME;
    loops->native_bytes = VECTOR_BYTES >= 32 ? VECTOR_BYTES : 0;
    ISA(cpu_fill_arithmetic)(loops);
    ISA(cpu_fill_compounds)(loops);
    ISA(cpu_fill_conversions)(loops);
    ISA(cpu_fill_functions)(loops);
    ISA(cpu_fill_reducers)(loops);
    ISA(cpu_fill_scanners)(loops);
    ISA(cpu_fill_gathers)(loops);
    ISA(cpu_fill_transfers)(loops);
    ISA(cpu_fill_products)(loops);
    ISA(cpu_fill_indexed_products)(loops);
    ISA(cpu_fill_softmax)(loops);
}
