nobase_dist_doc_DATA = README.md docs/api.md docs/architecture.md docs/autodiff.md \
	docs/backends.md docs/command-line.md docs/compatibility.md docs/conformance.md docs/files.md \
	docs/jax.md docs/python.md \
	docs/losses.md docs/ops.md docs/performance.md docs/tutorial.md docs/writing-a-backend.md \
	docs/tokenizer.md docs/figures/cpu.svg docs/figures/h200.svg docs/reports/h200-cuda.html \
	docs/reports/h200-vulkan.html
EXTRA_DIST += docs/figures/cpu.csv docs/figures/h200.csv scripts/check-generated

FULL_CHECKS += check-generated
check-generated:
	@if ! $(PYTHON) -c 'import mpmath' 2>/dev/null; then echo 'SKIP: no mpmath'; exit 0; fi; \
	PYTHON="$$(command -v $(PYTHON))" $(abs_srcdir)/scripts/check-generated

# `make op-reference` writes docs/ops.md from the op table; a test checks that it is current.
check_PROGRAMS += docs/op_reference
docs_op_reference_LDADD = libcore.la

op-reference: docs/op_reference$(EXEEXT)
	docs/op_reference >$(srcdir)/docs/ops.md

# The pages' C listings, which tests/docs/listings includes.
LISTING_PAGES = $(srcdir)/docs/autodiff.md $(srcdir)/docs/files.md $(srcdir)/docs/losses.md \
	$(srcdir)/docs/tutorial.md
EXTRA_DIST += docs/listings.awk
CLEANFILES += docs/listings/*.inc docs/listings/stamp
docs/listings/stamp: $(srcdir)/docs/listings.awk $(LISTING_PAGES)
	$(AM_V_GEN)$(MKDIR_P) docs/listings && \
	$(AWK) -v folder=docs/listings -f $(srcdir)/docs/listings.awk $(LISTING_PAGES) && touch $@
