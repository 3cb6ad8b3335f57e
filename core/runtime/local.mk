pkginclude_HEADERS += include/tenon/program.h
libcore_la_SOURCES += \
	core/runtime/bind.c \
	core/runtime/eval.c \
	core/runtime/execute.c core/runtime/execute.h \
	core/runtime/loop.c \
	core/runtime/mirror.c core/runtime/mirror.h \
	core/runtime/plain_run.c \
	core/runtime/program.c core/runtime/program.h \
	core/runtime/report.c \
	core/runtime/reproducer.c core/runtime/reproducer.h \
	core/runtime/routine.c core/runtime/routine.h \
	core/runtime/run.c core/runtime/run.h \
	core/runtime/staging.c \
	core/runtime/submission.c core/runtime/submission.h \
	core/runtime/trace.c \
	core/runtime/track.c \
	core/runtime/verify.c
