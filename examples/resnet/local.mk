if WITH_RESNET
noinst_PROGRAMS += examples/resnet/resnet
examples_resnet_resnet_SOURCES = examples/resnet/labels.c examples/resnet/labels.h \
	examples/resnet/main.c examples/resnet/model.c examples/resnet/model.h \
	examples/resnet/picture.c examples/resnet/picture.h \
	examples/resnet/preprocess.c examples/resnet/preprocess.h \
	examples/common/config.c examples/common/files.c
examples_resnet_resnet_CPPFLAGS = $(AM_CPPFLAGS) $(JANSSON_CFLAGS) $(MAGICK_CFLAGS)
examples_resnet_resnet_LDADD = libtenon.la $(JANSSON_LIBS) $(MAGICK_LIBS) -lm

# Needs timm. RESNET_MODEL=DIR adds a downloaded model to the small, random ones.
FULL_CHECKS += check-resnet
check-resnet: all
	if $(PYTHON) -c 'import timm' 2>/dev/null; \
	then $(PYTHON) -B $(srcdir)/examples/check_resnet.py examples/resnet/resnet \
		$(if $(RESNET_MODEL),'$(RESNET_MODEL)'); \
	else echo 'SKIP: $(PYTHON) has no timm'; fi
endif
EXTRA_DIST += examples/check_resnet.py
