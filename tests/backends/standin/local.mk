# With standin/ first on LD_LIBRARY_PATH, the cuda plugin runs on the host. libstandin12 is the
# driver and the libraries of CUDA 12.
check_LTLIBRARIES += tests/backends/standin/libstandin.la tests/backends/standin/libstandin12.la
STANDIN_FILES = tests/backends/standin/blas.c tests/backends/standin/driver.c \
	tests/backends/standin/nvrtc.c tests/backends/standin/standin.h tests/backends/standin/threads.c
STANDIN_DEFINES = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS) \
	-DSTANDIN_DIRECTORY='"$(abs_top_srcdir)/tests/backends/standin"' \
	-DSTANDIN_NVRTC='"$(CUDA_LIBDIR)/libnvrtc.so.$(CUDA_MAJOR)"'
tests_backends_standin_libstandin_la_SOURCES = $(STANDIN_FILES)
tests_backends_standin_libstandin_la_CPPFLAGS = $(STANDIN_DEFINES) -DSTANDIN_VERSION=$(CUDA_MAJOR)000
tests_backends_standin_libstandin_la_CFLAGS = $(AM_CFLAGS) -fvisibility=default -Wno-unused-parameter
tests_backends_standin_libstandin_la_LDFLAGS = -module -avoid-version -shared -rpath /nowhere
tests_backends_standin_libstandin12_la_SOURCES = $(STANDIN_FILES)
tests_backends_standin_libstandin12_la_CPPFLAGS = $(STANDIN_DEFINES) -DSTANDIN_VERSION=12020
tests_backends_standin_libstandin12_la_CFLAGS = $(tests_backends_standin_libstandin_la_CFLAGS)
tests_backends_standin_libstandin12_la_LDFLAGS = $(tests_backends_standin_libstandin_la_LDFLAGS)
EXTRA_DIST += tests/backends/standin/builtins.cu

STANDIN_LINKS = standin/libcuda.so.1 standin/libnvrtc.so.$(CUDA_MAJOR) \
	standin/libcublasLt.so.$(CUDA_MAJOR)
CLEANFILES += $(STANDIN_LINKS)

if WITH_CUDNN
check_LTLIBRARIES += tests/backends/standin/libstandin_dnn.la
tests_backends_standin_libstandin_dnn_la_SOURCES = tests/backends/standin/dnn.c
tests_backends_standin_libstandin_dnn_la_CPPFLAGS = $(STANDIN_DEFINES)
tests_backends_standin_libstandin_dnn_la_CFLAGS = $(tests_backends_standin_libstandin_la_CFLAGS)
tests_backends_standin_libstandin_dnn_la_LDFLAGS = $(tests_backends_standin_libstandin_la_LDFLAGS)
STANDIN_DNN_LINK = standin/libcudnn.so.9
CLEANFILES += $(STANDIN_DNN_LINK)

$(STANDIN_DNN_LINK): tests/backends/standin/libstandin_dnn.la
	$(AM_V_GEN)$(MKDIR_P) standin && rm -f $@ && $(LN_S) ../tests/backends/standin/.libs/libstandin_dnn.so $@
endif

$(STANDIN_LINKS): tests/backends/standin/libstandin.la
	$(AM_V_GEN)$(MKDIR_P) standin && rm -f $@ && $(LN_S) ../tests/backends/standin/.libs/libstandin.so $@
