# Layers, losses, optimisers, batches and ranks.
check_LTLIBRARIES += tests/libnn.la
tests_libnn_la_SOURCES = tests/nn_support.c tests/nn_support.h \
	tests/language_model.c tests/language_model.h
NN_TEST_LIBS = tests/libnn.la $(TEST_LIBS)

check_PROGRAMS += tests/layers tests/losses tests/optimizers tests/batches
TESTS += tests/layers tests/losses tests/optimizers tests/batches
tests_layers_LDADD = $(NN_TEST_LIBS)
tests_losses_LDADD = $(NN_TEST_LIBS)
tests_optimizers_LDADD = $(NN_TEST_LIBS)
tests_batches_LDADD = $(NN_TEST_LIBS)

check_PROGRAMS += tests/listings
TESTS += tests/listings
tests_listings_LDADD = $(NN_TEST_LIBS)
$(tests_listings_OBJECTS): docs/listings/stamp

EXTRA_DIST += tests/ranks.sh
if WITH_MPI
check_PROGRAMS += tests/ranks
TESTS += tests/ranks.sh
tests_ranks_SOURCES = tests/ranks.c mpi/transport.c
tests_ranks_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
tests_ranks_LDADD = $(NN_TEST_LIBS) $(MPI_LIBS)

FULL_CHECKS += check-seq2seq
check-seq2seq: all
	$(AM_TESTS_ENVIRONMENT) $(srcdir)/tests/ranks.sh full
endif
