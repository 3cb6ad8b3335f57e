include bindings/pjrt/local.mk

# What the Python package needs in C. The interpreter supplies its undefined symbols.
lib_LTLIBRARIES += libtenon-python.la
libtenon_python_la_SOURCES = bindings/python/capsule.c
libtenon_python_la_LDFLAGS = -avoid-version

EXTRA_DIST += MANIFEST.in pyproject.toml setup.py bindings/python/jax_plugins bindings/python/tenon
