#include "backends/vulkan/kernels/shader.h"

#include "backends/kit/writer.h"
#include "backends/vulkan/kernels/spirv.h"

#include <ctype.h>
#include <glslang/Include/glslang_c_interface.h>
#include <glslang/Public/resource_limits_c.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static const char prelude[] = {
#include "backends/vulkan/kernels/prelude.glsl.inc"
};
static const char constants[] = {
#include "backends/vulkan/kernels/constants.glsl.inc"
};
static const char angles[] = {
#include "backends/vulkan/kernels/angles.glsl.inc"
};
static const char functions[] = {
#include "backends/vulkan/kernels/functions.glsl.inc"
};

/* Where the prelude ends and the functions go. */
static const char link_mark[] = "/* Linked functions follow. */\n";

/* Longer lists go through memory, where this many take 32 KiB. */
enum { MOST_ARGUMENTS = 4096 };

/* A dispatch can be cut only between workgroups, so each must be short. */
enum { LONGEST_WALK = 1 << 12 };

/* ---- The dialect ---- */

uint64_t tn_vk_dtypes(const tn_vk_traits *traits) {
    return TN_ALL_DTYPES & ~(traits->features & TN_VK_F64 ? 0 : TN_DTYPE_BIT(TN_F64));
}

static bool has_function(tn_op op, tn_dtype dtype) {
    return op == TN_OP_RSQRT || op == TN_OP_LOGISTIC || (op == TN_OP_ERF_INV && dtype != TN_F64);
}

static uint64_t atomic_dtypes(const tn_vk_traits *traits) {
    return TN_DTYPE_BIT(TN_I32) | TN_DTYPE_BIT(TN_U32) |
           (traits->features & TN_VK_FLOAT_ATOMICS ? TN_DTYPE_BIT(TN_F32) : 0);
}

void tn_vk_language_init(tn_vk_language *language, const tn_vk_traits *traits,
                         bool is_deterministic) {
    language->traits = *traits;
    language->is_deterministic = is_deterministic;
    snprintf(language->header, sizeof(language->header),
             "#version 460\n#define PUSH_WORDS %u\n#define SUBGROUP_SIZE %u\n"
             "#define HAS_STORAGE_8 %d\n#define HAS_STORAGE_16 %d\n#define FUSED_f32 %d\n"
             "#define FUSED_f64 %d\n#define EXACT_f16 %d\n#define EXACT_f32 %d\n"
             "#define EXACT_f64 %d\n#define ORDERED_ZEROS %d\n#define IS_SOFTWARE %d\n",
             traits->push_words - 1, traits->subgroup_size, !!(traits->features & TN_VK_STORAGE_8),
             !!(traits->features & TN_VK_STORAGE_16), !!(traits->arithmetic & TN_VK_FUSED_F32),
             !!(traits->arithmetic & TN_VK_FUSED_F64), !!(traits->arithmetic & TN_VK_EXACT_F16),
             !!(traits->arithmetic & TN_VK_EXACT_F32), !!(traits->arithmetic & TN_VK_EXACT_F64),
             !!(traits->arithmetic & TN_VK_ORDERED_ZEROS), traits->is_software);
    language->dialect = (tn_dialect){
        .header = language->header,
        .prelude = prelude,
        .dtypes = tn_vk_dtypes(traits),
        .has_function = has_function,
        .subgroup_size = traits->subgroup_size,
        .largest_workgroup = traits->largest_workgroup,
        .workgroup_limit = traits->workgroup_limit,
        .compute_units = traits->compute_units,
        .argument_limit = MOST_ARGUMENTS,
        .longest_walk = LONGEST_WALK,
        .atomic_dtypes = is_deterministic ? 0 : atomic_dtypes(traits),
        .shared_bytes = traits->shared_bytes,
    };
}

/* ---- Linking ---- */

/* What the words of functions.glsl stand for in each float type. */
typedef struct float_type {
    const char *suffix;
    const char *real;
    const char *pair;
    const char *word;
} float_type;

static const float_type float_types[] = {{"f32", "float", "vec2", "uint"},
                                         {"f64", "double", "dvec2", "u64"}};

static size_t name_length(const char *text) {
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_') {
        length++;
    }
    return length;
}

static void write_name(tn_writer *writer, const char *name, size_t length, const float_type *type) {
    const char *const words[][2] = {
        {"real", type->real}, {"pair", type->pair}, {"word", type->word}};
    for (size_t i = 0; length == 4 && i < sizeof(words) / sizeof(words[0]); i++) {
        if (strncmp(name, words[i][0], length) == 0) {
            tn_write(writer, "%s", words[i][1]);
            return;
        }
    }
    bool is_typed = length > 5 && strncmp(name + length - 5, "_real", 5) == 0;
    tn_write(writer, "%.*s%s", (int)(is_typed ? length - 4 : length), name,
             is_typed ? type->suffix : "");
}

static void write_for_type(tn_writer *writer, const char *text, const float_type *type) {
    while (*text) {
        size_t length = name_length(text);
        write_name(writer, text, length, type);
        text += length;
        for (length = 0; text[length] && name_length(text + length) == 0; length++) {
        }
        tn_write(writer, "%.*s", (int)length, text);
        text += length;
    }
    tn_write(writer, "\n");
}

/* A paragraph of the library, which defines the name before its first ( or =. */
typedef struct definition {
    const char *text;
    char name[48];
} definition;

enum { MOST_DEFINITIONS = 256 };

/* Made once and kept. Each definition uses only earlier ones. */
static pthread_mutex_t indexing = PTHREAD_MUTEX_INITIALIZER;
static char *library;
static definition definitions[MOST_DEFINITIONS];
static size_t definition_count;

static void add_definition(const char *text) {
    const char *code = strncmp(text, "/*", 2) == 0 ? strstr(text, "*/") + 2 : text;
    const char *end = strpbrk(code, "([=");
    if (!end || definition_count == MOST_DEFINITIONS) {
        return;
    }
    end -= end[-1] == ' ';
    const char *name = end;
    while (name_length(name - 1) > 0) {
        name--;
    }
    definition *entry = &definitions[definition_count++];
    entry->text = text;
    snprintf(entry->name, sizeof(entry->name), "%.*s", (int)(end - name), name);
}

static bool index_library(void) {
    pthread_mutex_lock(&indexing);
    if (!library) {
        tn_writer writer = {0};
        tn_write(&writer, "%s\n%s\n", constants, angles);
        write_for_type(&writer, functions, &float_types[0]);
        write_for_type(&writer, functions, &float_types[1]);
        library = tn_writer_finish(&writer);
        for (char *text = library, *end = NULL; text && (end = strstr(text, "\n\n"));
             text = end + 2) {
            end[1] = '\0';
            add_definition(text);
        }
    }
    bool is_ready = library != NULL;
    pthread_mutex_unlock(&indexing);
    return is_ready;
}

/* Parsing the whole library would take far longer than compiling a kernel. */
char *tn_vk_shader_link(const char *source) {
    const char *mark = strstr(source, link_mark);
    if (!mark || !index_library()) {
        return NULL;
    }
    const char *kernel = mark + strlen(link_mark);
    bool is_needed[MOST_DEFINITIONS] = {false};
    for (size_t i = definition_count; i-- > 0;) {
        is_needed[i] = strstr(kernel, definitions[i].name) != NULL;
        for (size_t user = i + 1; user < definition_count && !is_needed[i]; user++) {
            is_needed[i] = is_needed[user] && strstr(definitions[user].text, definitions[i].name);
        }
    }
    tn_writer writer = {0};
    tn_write(&writer, "%.*s", (int)(kernel - source), source);
    for (size_t i = 0; i < definition_count; i++) {
        tn_write(&writer, "%s", is_needed[i] ? definitions[i].text : "");
    }
    tn_write(&writer, "%s", kernel);
    return tn_writer_finish(&writer);
}

/* ---- Compiling ---- */

static void start_glslang(void) {
    glslang_initialize_process();
}

static tn_code refuse(tn_vk_spirv *spirv, tn_code code, const char *reason) {
    snprintf(spirv->error, sizeof(spirv->error), "a kernel does not compile: %s", reason);
    return code;
}

static tn_code translate(glslang_shader_t *shader, glslang_program_t *program,
                         const glslang_input_t *input, uint32_t float_modes,
                         tn_vk_spirv *out_spirv) {
    if (!glslang_shader_preprocess(shader, input) || !glslang_shader_parse(shader, input)) {
        return refuse(out_spirv, TN_INTERNAL, glslang_shader_get_info_log(shader));
    }
    glslang_program_add_shader(program, shader);
    if (!glslang_program_link(program, GLSLANG_MSG_SPV_RULES_BIT | GLSLANG_MSG_VULKAN_RULES_BIT)) {
        return refuse(out_spirv, TN_INTERNAL, glslang_program_get_info_log(program));
    }
    glslang_spv_options_t options = {.disable_optimizer = true};
    glslang_program_SPIRV_generate_with_options(program, GLSLANG_STAGE_COMPUTE, &options);
    out_spirv->words = tn_vk_spirv_make_strict(glslang_program_SPIRV_get_ptr(program),
                                               glslang_program_SPIRV_get_size(program), float_modes,
                                               &out_spirv->count);
    if (!out_spirv->words) {
        return refuse(out_spirv, TN_OUT_OF_MEMORY, "the host is out of memory");
    }
    return TN_OK;
}

tn_code tn_vk_shader_compile(const char *source, uint32_t float_modes, tn_vk_spirv *out_spirv) {
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start_glslang);
    *out_spirv = (tn_vk_spirv){0};
    glslang_input_t input = {
        .language = GLSLANG_SOURCE_GLSL,
        .stage = GLSLANG_STAGE_COMPUTE,
        .client = GLSLANG_CLIENT_VULKAN,
        .client_version = GLSLANG_TARGET_VULKAN_1_2,
        .target_language = GLSLANG_TARGET_SPV,
        .target_language_version = GLSLANG_TARGET_SPV_1_5,
        .code = source,
        .default_version = 460,
        .default_profile = GLSLANG_NO_PROFILE,
        .messages = GLSLANG_MSG_DEFAULT_BIT,
        .resource = glslang_default_resource(),
    };
    glslang_shader_t *shader = glslang_shader_create(&input);
    glslang_program_t *program = glslang_program_create();
    tn_code code = shader && program
                       ? translate(shader, program, &input, float_modes, out_spirv)
                       : refuse(out_spirv, TN_OUT_OF_MEMORY, "the host is out of memory");
    glslang_program_delete(program);
    glslang_shader_delete(shader);
    return code;
}
