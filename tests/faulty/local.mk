# -rpath makes libtool build a shared plugin, though this one is never installed.
check_LTLIBRARIES += tests/faulty/tenon-faulty.la
tests_faulty_tenon_faulty_la_SOURCES = tests/faulty/elements.c tests/faulty/faulty.h \
	tests/faulty/kernels.c tests/faulty/plugin.c core/base/dtype.c
tests_faulty_tenon_faulty_la_CPPFLAGS = $(AM_CPPFLAGS) \
	-DREFERENCE_PLUGIN='"$(abs_top_builddir)/.libs/tenon-reference.so"'
tests_faulty_tenon_faulty_la_LDFLAGS = $(BACKEND_LDFLAGS) -rpath $(backenddir)
tests_faulty_tenon_faulty_la_LIBADD = -lm

TESTS += tests/conform.sh tests/planted_faults.sh
EXTRA_DIST += tests/conform.sh tests/planted_faults.sh tests/faulty/faults.txt

FULL_CHECKS += check-planted-faults check-conformance
check-planted-faults: all tests/faulty/tenon-faulty.la
	$(AM_TESTS_ENVIRONMENT) $(srcdir)/tests/planted_faults.sh all
check-conformance: all
	./tenon conform --level full --backend cpu
	./tenon conform --level full --backend meta

FULL_CHECKS += check-seeds
check-seeds: all
	status=0; for seed in $$(seq 20); do \
		./tenon conform --backend cpu --seed $$seed || status=1; done; exit $$status
