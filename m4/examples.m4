# TENON_EXAMPLES
# The tokenizer of the GPT-2 and Llama examples needs Oniguruma and utf8proc. The ResNet example
# decodes pictures with GraphicsMagick.
AC_DEFUN([TENON_EXAMPLES], [
PKG_CHECK_MODULES([TOKENIZER], [oniguruma >= 6.9.7 libutf8proc], [tenon_why=],
                  [tenon_why="Oniguruma or utf8proc was not found"])
TENON_FEATURE([LANGUAGE_MODELS], [gpt2, llama examples], [$tenon_why])
PKG_CHECK_MODULES([MAGICK], [GraphicsMagick >= 1.3.35], [tenon_why=],
                  [tenon_why="GraphicsMagick was not found"])
TENON_FEATURE([RESNET], [resnet example], [$tenon_why])
])
