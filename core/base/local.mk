libcore_la_SOURCES += \
	core/base/dtype.c core/base/dtype.h \
	core/base/environment.c core/base/environment.h \
	core/base/format.h \
	core/base/hash.c core/base/hash.h \
	core/base/log.c \
	core/base/memory.c core/base/memory.h \
	core/base/object.h \
	core/base/status.c core/base/status.h \
	core/base/text.c core/base/text.h
