bin_PROGRAMS += tenon
tenon_SOURCES = cli/command.c cli/command.h cli/main.c
tenon_SOURCES += cli/backends.c
tenon_CPPFLAGS = $(AM_CPPFLAGS) $(JANSSON_CFLAGS)
tenon_LDADD = libcore.la $(JANSSON_LIBS) -lm
include bench/local.mk
tenon_SOURCES += cli/conform.c
include conformance/local.mk
tenon_SOURCES += cli/run.c cli/run.h cli/run_files.c cli/run_print.c
tenon_SOURCES += cli/new_backend.c
dist_man_MANS = cli/tenon.1
