# The examples use the public API alone, and link the shared library as a user's program does.
noinst_PROGRAMS += examples/mlp
examples_mlp_LDADD = libtenon.la

include examples/custom/local.mk
include examples/flow/local.mk
include examples/resnet/local.mk

if WITH_LANGUAGE_MODELS
noinst_LTLIBRARIES += examples/libcommon.la
examples_libcommon_la_SOURCES = examples/common/activation.c examples/common/activation.h \
	examples/common/cache.c examples/common/cache.h \
	examples/common/checkpoint.c examples/common/checkpoint.h \
	examples/common/config.c examples/common/config.h \
	examples/common/folder.c examples/common/folder.h \
	examples/common/sampler.c examples/common/sampler.h \
	examples/common/corpus.c examples/common/corpus.h \
	examples/common/files.c examples/common/files.h examples/common/generate.c \
	examples/common/language_model.c examples/common/language_model.h \
	examples/common/options.c examples/common/options.h \
	examples/common/train.c
include examples/tokenizer/local.mk
LANGUAGE_MODEL_CPPFLAGS = $(AM_CPPFLAGS) $(JANSSON_CFLAGS) $(TOKENIZER_CFLAGS)
examples_libcommon_la_CPPFLAGS = $(LANGUAGE_MODEL_CPPFLAGS) -DSOURCE_DIRECTORY='"$(abs_top_srcdir)"'
examples_libcommon_la_LIBADD = $(JANSSON_LIBS) $(TOKENIZER_LIBS) -lm

noinst_PROGRAMS += examples/gpt2/gpt2
examples_gpt2_gpt2_SOURCES = examples/gpt2/main.c examples/gpt2/model.c examples/gpt2/model.h
examples_gpt2_gpt2_CPPFLAGS = $(LANGUAGE_MODEL_CPPFLAGS)
examples_gpt2_gpt2_LDADD = examples/libcommon.la libtenon.la

noinst_PROGRAMS += examples/llama/llama
examples_llama_llama_SOURCES = examples/llama/main.c examples/llama/model.c examples/llama/model.h \
	examples/llama/rotary.c examples/llama/rotary.h
examples_llama_llama_CPPFLAGS = $(LANGUAGE_MODEL_CPPFLAGS)
examples_llama_llama_LDADD = examples/libcommon.la libtenon.la
endif
EXTRA_DIST += examples/check_configs.py examples/check_with_pytorch.py examples/jax/train.py
EXTRA_DIST += examples/check_configs.py examples/check_with_pytorch.py examples/checking.py

# Needs torch and transformers, and folders: make check-full GPT2_MODEL=DIR LLAMA_MODEL=DIR
COMPARE = $(PYTHON) $(srcdir)/examples/check_with_pytorch.py
COMPARE_TEXT = $(srcdir)/docs/ops.md
PYTHON = python3
FULL_CHECKS += check-configs check-examples
check-configs: all
	if $(PYTHON) -c 'import torch, transformers' 2>/dev/null; \
	then $(PYTHON) -B $(srcdir)/examples/check_configs.py examples; \
	else echo 'SKIP: $(PYTHON) has no torch and transformers'; fi
check-examples: all
	$(if $(GPT2_MODEL),$(COMPARE) examples/gpt2/gpt2 '$(GPT2_MODEL)' $(COMPARE_TEXT),@echo 'SKIP: no GPT2_MODEL')
	$(if $(LLAMA_MODEL),$(COMPARE) examples/llama/llama '$(LLAMA_MODEL)' $(COMPARE_TEXT) --accumulate 2,@echo 'SKIP: no LLAMA_MODEL')
include examples/seq2seq/local.mk
