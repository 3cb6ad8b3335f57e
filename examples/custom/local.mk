noinst_PROGRAMS += examples/custom/custom
examples_custom_custom_SOURCES = examples/custom/custom.c
examples_custom_custom_LDADD = libtenon.la

# Libtool builds a module that is not installed only when it has an -rpath.
noinst_LTLIBRARIES += examples/custom/tenon-example.la
examples_custom_tenon_example_la_SOURCES = examples/custom/plugin.c
examples_custom_tenon_example_la_LDFLAGS = $(BACKEND_LDFLAGS) -rpath $(backenddir)
examples_custom_tenon_example_la_LIBADD = -lm
