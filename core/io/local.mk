pkginclude_HEADERS += include/tenon/io.h include/tenon/store.h
