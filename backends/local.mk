# One fragment per plugin.
include backends/cpu/reference/local.mk
