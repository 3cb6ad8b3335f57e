# Layers, losses, optimisers, batches and ranks.
check_LTLIBRARIES += tests/core/nn/libnn.la
tests_core_nn_libnn_la_SOURCES = tests/core/nn/nn_support.c tests/core/nn/nn_support.h \
	tests/core/nn/language_model.c tests/core/nn/language_model.h
NN_TEST_LIBS = tests/core/nn/libnn.la $(TEST_LIBS)

check_PROGRAMS += tests/core/nn/layers tests/core/nn/losses tests/core/nn/optimizers tests/core/nn/batches
TESTS += tests/core/nn/layers tests/core/nn/losses tests/core/nn/optimizers tests/core/nn/batches
check_PROGRAMS += tests/core/nn/channels
TESTS += tests/core/nn/channels
tests_core_nn_channels_LDADD = $(NN_TEST_LIBS)
tests_core_nn_layers_LDADD = $(NN_TEST_LIBS)
tests_core_nn_losses_LDADD = $(NN_TEST_LIBS)
tests_core_nn_optimizers_LDADD = $(NN_TEST_LIBS)
tests_core_nn_batches_LDADD = $(NN_TEST_LIBS)

EXTRA_DIST += tests/core/nn/ranks.sh
if WITH_MPI
check_PROGRAMS += tests/core/nn/ranks
TESTS += tests/core/nn/ranks.sh
tests_core_nn_ranks_SOURCES = tests/core/nn/ranks.c mpi/transport.c
tests_core_nn_ranks_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
tests_core_nn_ranks_LDADD = $(NN_TEST_LIBS) $(MPI_LIBS)

FULL_CHECKS += check-seq2seq
check-seq2seq: all
	$(AM_TESTS_ENVIRONMENT) $(srcdir)/tests/core/nn/ranks.sh full
endif
