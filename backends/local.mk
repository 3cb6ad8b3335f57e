# One fragment per plugin.
