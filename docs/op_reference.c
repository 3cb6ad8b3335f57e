/* Prints docs/ops.md from the op table. */
#include "core/ops/table.h"

#include <stdio.h>

static const char introduction[] =
    "# Ops\n\n"
    "Every op in Tenon's table. `make op-reference` writes this page from that table.\n\n"
    "Ops named `stablehlo.*` and `chlo.*` mean what the StableHLO specification says; where it\n"
    "leaves a corner open, the description here decides it for every backend. Empty tensors are\n"
    "legal unless an op refuses them. Simplification keeps NaN, infinities and the sign of "
    "zero.\n\n"
    "| Column | Meaning |\n|---|---|\n"
    "| Number | The op's number in `<tenon/backend.h>`. One that no plugin sees has none. |\n"
    "| Types | Of the first operand. |\n"
    "| Attributes | Those in brackets are optional. |\n"
    "| Accuracy | Integer results are always exact. A bound in ULPs is in the result's type. |\n"
    "| Lowering | *core set*: every plugin has it. *decomposes*: a plugin may take it or leave it. "
    "*built in*: the compiler or the runtime handles it. |\n";

static void print_cell_text(const char *text) {
    for (; *text; text++) {
        if (strchr("|*_<", *text)) {
            putchar('\\');
        }
        putchar(*text);
    }
}

static void print_types(uint64_t dtypes) {
    static const struct {
        uint64_t set;
        const char *name;
    } groups[] = {
        {TN_ALL_DTYPES, "any"}, {TN_NUMBERS, "numbers"}, {TN_INTEGERS, "integers"},
        {TN_SIGNED, "signed"},  {TN_FLOATS, "floats"},
    };
    const char *separator = "";
    dtypes = dtypes ? dtypes : TN_ALL_DTYPES;
    for (size_t i = 0; i < TN_COUNT_OF(groups); i++) {
        if ((dtypes & groups[i].set) == groups[i].set) {
            printf("%s%s", separator, groups[i].name);
            dtypes &= ~groups[i].set;
            separator = ", ";
        }
    }
    for (tn_dtype dtype = TN_BOOL; dtype <= TN_F64; dtype++) {
        if (tn_dtype_in(dtype, dtypes)) {
            printf("%s%s", separator, tn_dtype_name(dtype));
            separator = ", ";
        }
    }
}

static void print_operands(const tn_op_def *def) {
    printf("%u", def->min_operands);
    if (def->max_operands == TN_VARIADIC) {
        printf(" or more");
    } else if (def->max_operands > def->min_operands) {
        printf(" to %u", def->max_operands);
    }
}

static void print_attributes(const tn_attr_def *attrs) {
    for (const tn_attr_def *attr = attrs; attr && attr->name; attr++) {
        printf(attr->optional ? "%s[`%s`]" : "%s`%s`", attr == attrs ? "" : ", ", attr->name);
    }
}

static void print_accuracy(tn_accuracy accuracy) {
    static const char *const names[] = {
        [TN_EXACT] = "exact", [TN_AS_SUM] = "as a sum", [TN_AS_COMPOSITE] = "as decomposed"};
    if (accuracy.kind != TN_WITHIN_ULPS) {
        printf("%s", names[accuracy.kind]);
        return;
    }
    printf("%g ULP", accuracy.ulps);
    if (accuracy.absolute > 0) {
        printf(", or %g ULP of 1", accuracy.absolute);
    }
}

static const char *lowering(const tn_op_def *def) {
    if (def->number <= TN_OP_ROW_SCATTER ||
        (def->number >= TN_OP_ADD && def->number <= TN_OP_LAST_REQUIRED)) {
        return "core set";
    }
    return def->decompose ? "decomposes" : "built in";
}

static void print_row(const tn_op_def *def) {
    printf("| `%s` | ", def->name);
    if (def->number < TN_OP_FIRST_PRIVATE) {
        printf("%d", def->number);
    }
    printf(" | ");
    print_cell_text(def->summary);
    printf(" | ");
    print_operands(def);
    printf(" | ");
    print_types(def->dtypes);
    printf(" | ");
    print_attributes(def->attrs);
    printf(" | ");
    print_accuracy(def->accuracy);
    printf(" | %s |\n", lowering(def));
}

int main(void) {
    fputs(introduction, stdout);
    for (const tn_op_family *const *family = tn_op_families; *family; family++) {
        printf("\n## %s\n\n", (*family)->title);
        printf("| Op | Number | Meaning | Operands | Types | Attributes | Accuracy | Lowering |\n");
        printf("|---|---|---|---|---|---|---|---|\n");
        for (size_t i = 0; i < (*family)->count; i++) {
            print_row(&(*family)->defs[i]);
        }
    }
    return fflush(stdout) != 0;
}
