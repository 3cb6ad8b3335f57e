tenon_SOURCES += bench/bench.h bench/command.c bench/measure.c bench/workloads.c \
	examples/gpt2/model.c examples/gpt2/model.h
