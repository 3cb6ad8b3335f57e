pkginclude_HEADERS += include/tenon/io.h include/tenon/store.h
libcore_la_SOURCES += \
	core/io/elements.c core/io/elements.h \
	core/io/file.c core/io/file.h \
	core/io/load.c \
	core/io/npy.c \
	core/io/safetensors.c core/io/safetensors.h \
	core/io/save.c
