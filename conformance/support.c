#include "conformance/support.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

void conform_out_of_memory(void) {
    fputs("tenon conform: out of host memory\n", stderr);
    _Exit(3);
}

const char *conform_format(tn_arena *arena, const char *format, ...) {
    tn_text text = {0};
    va_list arguments;
    va_start(arguments, format);
    tn_text_format_list(&text, format, arguments);
    va_end(arguments);
    const char *kept =
        conform_need(text.failed ? NULL : tn_arena_text(arena, tn_text_string(&text)));
    tn_text_free(&text);
    return kept;
}

double conform_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* SplitMix64's output function. */
static uint64_t scramble(uint64_t bits) {
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

uint64_t conform_mix(uint64_t seed, uint64_t counter) {
    return scramble(scramble(seed) + (counter + 1) * UINT64_C(0x9e3779b97f4a7c15));
}

double conform_unit(uint64_t bits) {
    return (double)(bits >> 11) * 0x1p-53;
}

/* The length of the printable character at `text`, or 0. */
static size_t printable_length(const unsigned char *text) {
    static const uint32_t least[] = {0, 0, 0xa0, 0x800, 0x10000};
    if (text[0] < 0x80) {
        return (text[0] >= ' ' && text[0] != 0x7f) || text[0] == '\n' || text[0] == '\t';
    }
    if (text[0] < 0xc0 || text[0] >= 0xf8) {
        return 0;
    }
    size_t length = 2 + (text[0] >= 0xe0) + (text[0] >= 0xf0);
    uint32_t point = text[0] & 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80) {
            return 0;
        }
        point = point << 6 | (text[i] & 0x3fU);
    }
    bool is_reserved = (point >= 0xd800 && point < 0xe000) || point == 0xfffe || point == 0xffff;
    return point < least[length] || point > 0x10ffff || is_reserved ? 0 : length;
}

void conform_set_text(json_t *object, const char *key, const char *text) {
    unsigned char *clean = conform_need(tn_duplicate(text));
    for (unsigned char *at = clean; *at;) {
        size_t length = printable_length(at);
        if (length == 0) {
            *at++ = '?';
        }
        at += length;
    }
    json_object_set_new(object, key, conform_need(json_string((const char *)clean)));
    tn_free(clean);
}

const char *conform_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

bool conform_is(const json_t *object, const char *key, const char *text) {
    return strcmp(conform_text(object, key), text) == 0;
}

tn_status conform_write_file(const char *path, const tn_text *contents) {
    if (contents->failed) {
        conform_out_of_memory();
    }
    FILE *file = fopen(path, "w");
    bool written =
        file && fwrite(tn_text_string(contents), 1, contents->length, file) == contents->length;
    if ((file && fclose(file) != 0) || !written) {
        return tn_status_new(TN_IO_ERROR, "cannot write %s: %s", path, strerror(errno));
    }
    return NULL;
}

tn_status conform_write_json(const char *path, const json_t *value) {
    char *dump = conform_need(json_dumps(value, JSON_INDENT(1) | JSON_REAL_PRECISION(6)));
    tn_text text = {0};
    tn_text_format(&text, "%s\n", dump);
    free(dump);
    tn_status status = conform_write_file(path, &text);
    tn_text_free(&text);
    return status;
}
