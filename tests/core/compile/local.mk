UNIT_TESTS += \
	tests/core/compile/attention \
	tests/core/compile/costs \
	tests/core/compile/dispatch \
	tests/core/compile/fusion \
	tests/core/compile/idioms \
	tests/core/compile/growth \
	tests/core/compile/passes
tests_core_compile_costs_SOURCES = tests/core/compile/costs.c bench/workloads.c \
	examples/common/cache.c examples/gpt2/model.c
tests_core_compile_costs_CPPFLAGS = $(AM_CPPFLAGS)
tests_core_compile_dispatch_CPPFLAGS = $(AM_CPPFLAGS) $(JANSSON_CFLAGS)
EXTRA_DIST += tests/core/compile/cases
