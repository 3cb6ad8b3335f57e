UNIT_TESTS += \
	tests/core/runtime/extents \
	tests/core/runtime/host_calls \
	tests/core/runtime/loops \
	tests/core/runtime/runs \
	tests/core/runtime/runtime
tests_core_runtime_loops_SOURCES = tests/core/runtime/loops.c tests/core/runtime/queued.c \
	tests/core/runtime/queued.h
tests_core_runtime_runs_SOURCES = tests/core/runtime/runs.c tests/core/runtime/queued.c \
	tests/core/runtime/queued.h
tests_core_runtime_host_calls_SOURCES = tests/core/runtime/host_calls.c \
	tests/core/runtime/queued.c tests/core/runtime/queued.h
