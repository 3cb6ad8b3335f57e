tenon_SOURCES += bench/bench.h bench/command.c bench/measure.c bench/workloads.c \
	examples/common/cache.c examples/common/cache.h examples/gpt2/model.c examples/gpt2/model.h
EXTRA_DIST += bench/compare.py bench/exported.py bench/generate.py bench/jax_peer.py bench/peer.py \
	bench/chart.py bench/pjrt.py bench/programs.py bench/torch_peer.py
