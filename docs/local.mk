# `make op-reference` writes docs/ops.md from the op table; a test checks that it is current.
check_PROGRAMS += docs/op_reference
docs_op_reference_LDADD = libcore.la

op-reference: docs/op_reference$(EXEEXT)
	docs/op_reference >$(srcdir)/docs/ops.md
