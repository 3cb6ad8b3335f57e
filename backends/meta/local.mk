backend_LTLIBRARIES += tenon-meta.la
tenon_meta_la_SOURCES = backends/meta/meta.c
tenon_meta_la_LDFLAGS = $(BACKEND_LDFLAGS)
