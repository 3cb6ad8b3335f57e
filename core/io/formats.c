#include "core/io/formats.h"

#include "core/base/memory.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static bool starts_with(const void *start, size_t length, const char *magic) {
    return length >= strlen(magic) && memcmp(start, magic, strlen(magic)) == 0;
}

/* The upper half of the header's length, and the header's first byte. */
bool tn_starts_as_safetensors(const void *start, size_t length) {
    return length > 8 && memcmp((const char *)start + 4, "\0\0\0\0{", 5) == 0;
}

/* The opcode PROTO and a protocol from 2 to 5. */
static bool is_pickle(const unsigned char *bytes, size_t length) {
    return length >= 2 && bytes[0] == 0x80 && bytes[1] >= 2 && bytes[1] <= 5;
}

/* ONNX has no magic number. Its first protobuf field is number 1, the small version of its IR, and
 * the tag of a field from 2 to 8 follows. */
static bool is_onnx(const unsigned char *bytes, size_t length) {
    return length >= 3 && bytes[0] == 0x08 && bytes[1] < 32 && bytes[2] >> 3 >= 2 &&
           bytes[2] >> 3 <= 8;
}

const char *tn_name_format(const void *start, size_t length) {
    static const struct {
        const char *magic;
        const char *what;
    } formats[] = {
        {"version ", "a Git LFS pointer; run 'git lfs pull'"},
        {"PK\3\4", "a zip archive, such as a PyTorch pickle from torch.save or an .npz"},
        {"\x1f\x8b", "a gzip archive; unpack it"},
        {"\x93NUMPY", "a .npy file"},
        {"\x89HDF", "an HDF5 file"},
        {"GGUF", "a GGUF file"},
        {TN_BYTECODE_MAGIC, "MLIR bytecode"},
        {"\xff\xfe", "UTF-16; save it as UTF-8"},
        {"\xfe\xff", "UTF-16; save it as UTF-8"},
    };
    if (tn_starts_as_safetensors(start, length)) {
        return "a safetensors file";
    }
    for (size_t i = 0; i < TN_COUNT_OF(formats); i++) {
        if (starts_with(start, length, formats[i].magic)) {
            return formats[i].what;
        }
    }
    if (is_pickle(start, length)) {
        return "a Python pickle";
    }
    return is_onnx(start, length) ? "an ONNX model" : NULL;
}

bool tn_starts_as_bytecode(const void *start, size_t length) {
    return starts_with(start, length, TN_BYTECODE_MAGIC);
}

size_t tn_peek_file(const char *path, char out_start[TN_FORMAT_BYTES]) {
    struct stat facts;
    FILE *stream = stat(path, &facts) == 0 && S_ISREG(facts.st_mode) ? fopen(path, "rbe") : NULL;
    if (!stream) {
        return 0;
    }
    size_t length = fread(out_start, 1, TN_FORMAT_BYTES, stream);
    fclose(stream);
    return length;
}

size_t tn_byte_order_mark(const void *start, size_t length) {
    return starts_with(start, length, "\xef\xbb\xbf") ? 3 : 0;
}
