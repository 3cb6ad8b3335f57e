noinst_PROGRAMS += examples/seq2seq/seq2seq
examples_seq2seq_seq2seq_SOURCES = examples/seq2seq/main.c \
	examples/seq2seq/model.c examples/seq2seq/model.h \
	examples/seq2seq/numbers.c examples/seq2seq/numbers.h
examples_seq2seq_seq2seq_CPPFLAGS = $(AM_CPPFLAGS)
examples_seq2seq_seq2seq_LDADD = libtenon.la
if WITH_MPI
examples_seq2seq_seq2seq_CPPFLAGS += -DWITH_MPI $(MPI_CFLAGS)
examples_seq2seq_seq2seq_LDADD += libtenon-mpi.la
endif
