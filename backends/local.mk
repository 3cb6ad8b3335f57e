# One fragment per plugin.
include backends/cpu/reference/local.mk
include backends/cpu/tuned/local.mk
