pkginclude_HEADERS += include/tenon/indexing.h
