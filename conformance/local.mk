# The suite is part of the command, so an installed tree needs nothing else to run it.
tenon_SOURCES += \
	conformance/support.c conformance/support.h \
	conformance/cases/algebra.c \
	conformance/cases/attention.c \
	conformance/cases/case.h \
	conformance/cases/catalog.c \
	conformance/cases/contract.c \
	conformance/cases/convolutions.c \
	conformance/cases/corners.c \
	conformance/cases/crowded.c conformance/cases/data.c \
	conformance/cases/huge.c \
	conformance/cases/batches.c \
	conformance/cases/indexed.c \
	conformance/cases/loops.c \
	conformance/cases/losses.c \
	conformance/cases/matrix_units.c \
	conformance/cases/norms.c \
	conformance/cases/op_cases.c \
	conformance/cases/pooling.c \
	conformance/cases/programs.c \
	conformance/cases/refusals.c \
	conformance/cases/reopening.c \
	conformance/cases/sorts.c \
	conformance/cases/teams.c \
	conformance/cases/training.c \
	conformance/cases/trial.c conformance/cases/trial.h \
	conformance/cases/updates.c \
	conformance/judge/check.c conformance/judge/check.h \
	conformance/judge/clone.c \
	conformance/judge/evaluate.c conformance/judge/evaluate.h \
	conformance/judge/format.h \
	conformance/judge/judge.c conformance/judge/judge.h \
	conformance/judge/noise.c conformance/judge/noise.h \
	conformance/report/compare.c \
	conformance/report/markup.c \
	conformance/report/report.c conformance/report/report.h \
	conformance/runner/guard.c conformance/runner/guard.h \
	conformance/runner/pool.c conformance/runner/pool.h \
	conformance/runner/reproduce.c conformance/runner/reproduce.h \
	conformance/runner/shrink.c \
	conformance/runner/suite.c conformance/runner/suite.h \
	conformance/runner/waivers.c conformance/runner/waivers.h \
	conformance/runner/worker.c
EMBEDDED += conformance/report/report.css
