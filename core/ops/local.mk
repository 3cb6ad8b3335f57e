pkginclude_HEADERS += include/tenon/indexing.h
pkginclude_HEADERS += include/tenon/ops.h
libcore_la_SOURCES += core/ops/rules.h core/ops/table.c core/ops/table.h
