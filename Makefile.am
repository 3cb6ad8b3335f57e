ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -I$(top_srcdir)/include -I$(top_srcdir) -I$(top_builddir) -D_GNU_SOURCE
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden $(WARNING_CFLAGS)

# Each folder's local.mk adds to these.
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST =
FULL_CHECKS =
TESTS =
backend_LTLIBRARIES =
bin_PROGRAMS =
check_LTLIBRARIES =
check_PROGRAMS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
noinst_PROGRAMS =
pkginclude_HEADERS =

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = tenon.pc

backenddir = $(libdir)/tenon-backends
BACKEND_LDFLAGS = -module -avoid-version -shared -Wl,--no-undefined

include core/local.mk
include mpi/local.mk
include backends/local.mk
include cli/local.mk
include bindings/local.mk
include examples/local.mk
include docs/local.mk
include tests/local.mk

# The loader looks in tenon-backends beside the library or the command, here as when installed.
all-local:
	$(AM_V_at)$(MKDIR_P) .libs
	$(AM_V_at)test -L tenon-backends || $(LN_S) .libs tenon-backends
	$(AM_V_at)test -L .libs/tenon-backends || $(LN_S) . .libs/tenon-backends
CLEANFILES += tenon-backends

.PHONY: test-programs check-full check-programs check-seeds fuzz op-reference $(FULL_CHECKS)
test-programs: $(check_LTLIBRARIES) $(check_PROGRAMS)

# The long checks. Each is a target that its folder lists in FULL_CHECKS.
check-full: check
	$(MAKE) $(AM_MAKEFLAGS) $(FULL_CHECKS)

EXTRA_DIST += CHANGELOG.md quickstart scripts/install-packages
