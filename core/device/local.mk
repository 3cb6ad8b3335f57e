pkginclude_HEADERS += include/tenon/device.h
libcore_la_SOURCES += \
	core/device/data_error.c \
	core/device/device.c core/device/device.h \
	core/device/plugin.c core/device/plugin.h \
	core/device/select.c \
	core/device/tensor.c core/device/tensor.h
