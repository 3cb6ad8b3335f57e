pkginclude_HEADERS += include/tenon/program.h
libcore_la_SOURCES += \
	core/runtime/eval.c \
	core/runtime/execute.c core/runtime/execute.h \
	core/runtime/mirror.c core/runtime/mirror.h \
	core/runtime/program.c core/runtime/program.h \
	core/runtime/report.c \
	core/runtime/reproducer.c core/runtime/reproducer.h \
	core/runtime/run.c \
	core/runtime/trace.c \
	core/runtime/verify.c
