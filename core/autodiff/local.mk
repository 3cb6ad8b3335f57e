pkginclude_HEADERS += include/tenon/autodiff.h
libcore_la_SOURCES += core/autodiff/roles.h core/autodiff/rules.h
