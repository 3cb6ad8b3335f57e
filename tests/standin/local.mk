# With standin/ first on LD_LIBRARY_PATH, the cuda plugin runs on the host.
check_LTLIBRARIES += tests/standin/libstandin.la
tests_standin_libstandin_la_SOURCES = tests/standin/blas.c tests/standin/driver.c \
	tests/standin/nvrtc.c tests/standin/standin.h tests/standin/threads.c
tests_standin_libstandin_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS) \
	-DSTANDIN_DIRECTORY='"$(abs_top_srcdir)/tests/standin"' \
	-DSTANDIN_NVRTC='"$(CUDA_LIBDIR)/libnvrtc.so.$(CUDA_MAJOR)"'
tests_standin_libstandin_la_CFLAGS = $(AM_CFLAGS) -fvisibility=default -Wno-unused-parameter
tests_standin_libstandin_la_LDFLAGS = -module -avoid-version -shared -rpath /nowhere
EXTRA_DIST += tests/standin/builtins.cu

STANDIN_LINKS = standin/libcuda.so.1 standin/libnvrtc.so.$(CUDA_MAJOR) \
	standin/libcublasLt.so.$(CUDA_MAJOR)
CLEANFILES += $(STANDIN_LINKS)

$(STANDIN_LINKS): tests/standin/libstandin.la
	$(AM_V_GEN)$(MKDIR_P) standin && rm -f $@ && $(LN_S) ../tests/standin/.libs/libstandin.so $@
