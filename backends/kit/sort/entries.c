/* An entry is what decides an element's order, in words of 32 bits, and then its place in the row.
 * For a key that is its rank. For a comparator it is each input that the comparator reads. The
 * results are fetched by their places at the end. */
#include "backends/kit/expression.h"
#include "backends/kit/sort/problem.h"

enum { MOST_OPERANDS = 32, MOST_NODES = 1024, SHORT_COMPARATOR = 48, OTHER_ARGUMENTS = 16 };

/* Where the comparator finds its parameters. */
typedef struct layout {
    bool is_needed[MOST_NODES];
    int32_t first_words[MOST_OPERANDS]; /* in an entry, or among the captures; -1 if not read */
    int32_t entry_words;                /* without the place */
    int32_t captured_words;
} layout;

static int32_t words_of(tn_dtype dtype) {
    return tn_dtype_size(dtype) == 8 ? 2 : 1;
}

static int32_t operand_of(const tn_call *call, const tn_body_node *parameter) {
    int32_t number = (int32_t)parameter->immediate;
    return number < 2 * call->result_count ? number / 2 : number - call->result_count;
}

static layout lay_out(const tn_call *call, const tn_body *body) {
    layout self = {0};
    bool is_read[MOST_OPERANDS] = {false};
    self.is_needed[body->results[0]] = true;
    for (int32_t n = body->node_count - 1; n >= 0; n--) {
        const tn_body_node *node = body->nodes[n];
        for (int32_t i = 0; self.is_needed[n] && i < node->operand_count; i++) {
            self.is_needed[node->operands[i]] = true;
        }
        if (self.is_needed[n] && node->op == TN_OP_PARAMETER) {
            is_read[operand_of(call, node)] = true;
        }
    }
    for (int32_t i = 0; i < call->operand_count; i++) {
        int32_t *words = i < call->result_count ? &self.entry_words : &self.captured_words;
        self.first_words[i] = is_read[i] ? *words : -1;
        *words += is_read[i] ? words_of(call->operands[i]->dtype) : 0;
    }
    return self;
}

bool tn_sort_can_compare(const tn_dialect *dialect, const tn_call *call) {
    const tn_body *body = tn_call_body(call, "body");
    if (!body || body->node_count > MOST_NODES || call->operand_count > MOST_OPERANDS ||
        (uint32_t)(2 * call->operand_count + OTHER_ARGUMENTS) > dialect->argument_limit) {
        return false;
    }
    for (int32_t n = 0; n < body->node_count; n++) {
        if (!tn_expression_exists_for(dialect, body, body->nodes[n])) {
            return false;
        }
    }
    return true;
}

bool tn_sort_comparator_is_long(const tn_sort_problem *problem) {
    const tn_body *body = problem->comparator;
    bool is_long = body && body->node_count > SHORT_COMPARATOR;
    for (int32_t n = 0; body && n < body->node_count; n++) {
        tn_op op = body->nodes[n]->op;
        is_long |= op == TN_OP_DIVIDE || op == TN_OP_REMAINDER || op > TN_OP_REDUCE_PRECISION ||
                   (op >= TN_OP_SQRT && op <= TN_OP_LOGISTIC);
    }
    return is_long;
}

int32_t tn_sort_entry_words(const tn_sort_problem *problem) {
    return 1 + (problem->comparator ? lay_out(problem->call, problem->comparator).entry_words
                                    : words_of(problem->dtype));
}

static void define_types(tn_template *stages, int32_t entry_words, int32_t captured_words) {
    tn_template_unsigned(stages, "ENTRY_WORDS", entry_words + 1);
    tn_write(&stages->definitions,
             "struct entry { uint words[ENTRY_WORDS]; };\nstruct captures { uint words[%d]; };\n",
             captured_words + 1);
}

/* Continues a macro. */
static void write_unpacking(tn_writer *text, const char *target, int32_t first_word, int32_t words,
                            const char *value) {
    tn_write(text, " { u64 bits = u64(%s);", value);
    for (int32_t word = 0; word < words; word++) {
        tn_write(text, " %s.words[%d] = word_of(bits, %du);", target, first_word + word, word);
    }
    tn_write(text, " }");
}

static tn_phrase packed(const char *source, int32_t first_word, int32_t words) {
    tn_phrase low = tn_phrase_of("%s.words[%d]", source, first_word);
    return words == 1
               ? low
               : tn_phrase_of("join_words(%s, %s.words[%d])", low.text, source, first_word + 1);
}

/* ---- By a key ---- */

static void define_for_keys(tn_template *stages, const tn_sort_problem *problem) {
    tn_writer *text = &stages->definitions;
    int32_t words = words_of(problem->dtype);
    define_types(stages, words, 0);
    tn_sort_define_keys(stages, problem, problem->keys);
    tn_write(text, "#define load_captures(target)\n#define precedes(a, b, captured) (%s < %s)\n",
             packed("(a)", 0, words).text, packed("(b)", 0, words).text);
    tn_write(text, "#define load_entry(target, index)");
    write_unpacking(text, "target", 0, words, "rank_of(load_key(index))");
    tn_write(text, "\n");

    const tn_sort_array arrays[] = {problem->payload, problem->sorted_keys, problem->carried};
    static const char *const names[] = {"PAYLOAD", "SORTED", "CARRIED"};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) {
        if (arrays[i].bytes) {
            tn_sort_define_array(stages, names[i], arrays[i]);
        }
    }
    tn_write(text, "#define store_results(index, source, place)%s\n",
             problem->payload.bytes   ? " store_CARRIED(index, load_PAYLOAD(source));"
             : problem->carried.bytes ? " store_CARRIED(index, place);"
                                      : "");
}

/* ---- By a comparator ---- */

static tn_phrase value_of(const tn_sort_problem *problem, const layout *places,
                          const tn_body_node *node) {
    const tn_call *call = problem->call;
    if (node->op == TN_OP_CONSTANT) {
        return tn_literal(node->dtype, (uint64_t)node->immediate);
    }
    if (node->op == TN_OP_PARAMETER) {
        int32_t operand = operand_of(call, node);
        const char *source = operand >= call->result_count ? "captured"
                             : node->immediate % 2         ? "b"
                                                           : "a";
        return tn_from_bits(
            node->dtype, packed(source, places->first_words[operand], words_of(node->dtype)).text);
    }
    tn_phrase names[3];
    const char *operands[3] = {NULL};
    for (int32_t i = 0; i < node->operand_count; i++) {
        names[i] = tn_phrase_of("v%d", node->operands[i]);
        operands[i] = names[i].text;
    }
    tn_dtype from = problem->comparator->nodes[node->operands[node->operand_count - 1]]->dtype;
    return tn_expression(node->op, from, node->dtype, node->immediate, operands);
}

static void define_comparator(tn_template *stages, const tn_sort_problem *problem,
                              const layout *places) {
    const tn_body *body = problem->comparator;
    tn_write_line(&stages->definitions,
                  "FUNCTION bool precedes(entry a, entry b, captures captured) {");
    for (int32_t n = 0; n < body->node_count; n++) {
        const tn_body_node *node = body->nodes[n];
        if (places->is_needed[n]) {
            stages->uses_f64 |= node->dtype == TN_F64;
            tn_write_line(&stages->definitions, "%s v%d = %s;", tn_held_type(node->dtype), n,
                          value_of(problem, places, node).text);
        }
    }
    tn_write_line(&stages->definitions, "return v%d != 0u;", body->results[0]);
    tn_write_line(&stages->definitions, "}");
}

/* Defines the macro `head`, which loads those of the operands from `first` to `end` that are read.
 */
static void define_loads(tn_template *stages, const tn_call *call, const layout *places,
                         const char *head, const char *index, int32_t first, int32_t end) {
    tn_write(&stages->definitions, "#define %s", head);
    for (int32_t i = first; i < end; i++) {
        if (places->first_words[i] >= 0) {
            write_unpacking(&stages->definitions, "target", places->first_words[i],
                            words_of(call->operands[i]->dtype),
                            tn_phrase_of("load_OPERAND%d(%s)", i, index).text);
        }
    }
    tn_write(&stages->definitions, "\n");
}

static void define_for_comparator(tn_template *stages, const tn_sort_problem *problem, bool reads,
                                  bool writes) {
    const tn_call *call = problem->call;
    layout places = lay_out(call, problem->comparator);
    define_types(stages, places.entry_words, places.captured_words);
    define_comparator(stages, problem, &places);
    for (int32_t i = reads || writes ? 0 : call->result_count; i < call->operand_count; i++) {
        int32_t bytes = (int32_t)tn_dtype_size(call->operands[i]->dtype);
        tn_sort_define_array(stages, tn_phrase_of("OPERAND%d", i).text,
                             (tn_sort_array){tn_region_of(call, i).start, bytes});
        if (writes && i < call->result_count) {
            tn_sort_define_array(stages, tn_phrase_of("RESULT%d", i).text,
                                 (tn_sort_array){tn_sort_result(i), bytes});
        }
    }
    /* The index is 0. If NVRTC 13.0 can see that, and there are over 16 arguments, it never ends.
     */
    define_loads(stages, call, &places, "load_captures(target)", "GROUP_ID / GROUP_COUNT",
                 call->result_count, call->operand_count);
    define_loads(stages, call, &places, "load_entry(target, index)", "index", 0,
                 call->result_count);
    tn_write(&stages->definitions, "#define store_results(index, source, place)");
    for (int32_t i = 0; i < call->result_count; i++) {
        tn_write(&stages->definitions, " store_RESULT%d(index, load_OPERAND%d(source));", i, i);
    }
    tn_write(&stages->definitions, "\n");
}

void tn_sort_define_entries(tn_template *stages, const tn_sort_problem *problem, bool reads,
                            bool writes) {
    if (problem->comparator) {
        define_for_comparator(stages, problem, reads, writes);
    } else {
        define_for_keys(stages, problem);
    }
}
