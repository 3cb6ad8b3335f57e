/* Telling by its first bytes what a file is, to name the cause when it is the wrong kind. */
#ifndef TENON_CORE_IO_FORMATS_H
#define TENON_CORE_IO_FORMATS_H

#include <stdbool.h>
#include <stddef.h>

/* The most bytes that these functions look at. */
enum { TN_FORMAT_BYTES = 16 };

/* Of MLIR's bytecode. */
#define TN_BYTECODE_MAGIC "ML\xefR"

bool tn_starts_as_bytecode(const void *start, size_t length);
bool tn_starts_as_safetensors(const void *start, size_t length);
/* Words such as "a GGUF file", which may end with advice. NULL for text and what is unknown. */
const char *tn_name_format(const void *start, size_t length);
/* Reads the first bytes of a regular file and returns their number. Anything else is left unread.
 */
size_t tn_peek_file(const char *path, char out_start[TN_FORMAT_BYTES]);
/* The length of UTF-8's byte-order mark if the text starts with one, or else 0. */
size_t tn_byte_order_mark(const void *start, size_t length);

#endif
