# TENON_EXAMPLES
# The tokenizer of the GPT-2 and Llama examples needs PCRE2.
AC_DEFUN([TENON_EXAMPLES], [
PKG_CHECK_MODULES([PCRE2], [libpcre2-8], [tenon_why=], [tenon_why="PCRE2 was not found"])
TENON_FEATURE([LANGUAGE_MODELS], [gpt2, llama examples], [$tenon_why])
])
