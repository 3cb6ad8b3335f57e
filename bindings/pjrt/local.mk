# The PJRT plugin, which uses the public API alone.
lib_LTLIBRARIES += libtenon-pjrt.la
libtenon_pjrt_la_SOURCES = \
	bindings/pjrt/abi.h \
	bindings/pjrt/buffer.c bindings/pjrt/buffer.h \
	bindings/pjrt/client.c \
	bindings/pjrt/compile.c \
	bindings/pjrt/compile_options.c bindings/pjrt/compile_options.h \
	bindings/pjrt/device.c bindings/pjrt/device.h \
	bindings/pjrt/event.c bindings/pjrt/event.h \
	bindings/pjrt/executable.c bindings/pjrt/executable.h \
	bindings/pjrt/execute.c \
	bindings/pjrt/plugin.c \
	bindings/pjrt/sharing.c bindings/pjrt/sharing.h \
	bindings/pjrt/transfer.c \
	bindings/pjrt/values.c bindings/pjrt/values.h
libtenon_pjrt_la_LIBADD = libtenon.la
libtenon_pjrt_la_LDFLAGS = -avoid-version -pthread -Wl,--no-undefined -Wl,-rpath,'$$ORIGIN'
