# TENON_CUDA
# Finds the CUDA toolkit's headers. The plugin opens the libraries when it runs, and links none.
AC_DEFUN([TENON_CUDA], [
AC_ARG_WITH([cuda],
    [AS_HELP_STRING([--with-cuda=DIR], [the CUDA toolkit (default: CUDA_HOME, else beside nvcc)])])
AC_PATH_PROG([tenon_nvcc], [nvcc], [/usr/local/cuda/bin/nvcc])
AS_CASE([$with_cuda],
    [yes|no|''], [tenon_cuda=${CUDA_HOME:-`dirname "$tenon_nvcc"`/..}],
    [tenon_cuda=$with_cuda])
CUDA_CPPFLAGS=
AS_IF([test -f "$tenon_cuda/include/cuda.h" && ! test "$tenon_cuda/include" -ef /usr/include],
    [CUDA_CPPFLAGS="-isystem $tenon_cuda/include"])
CUDA_LIBDIR=$tenon_cuda/lib64
test -d "$CUDA_LIBDIR" || CUDA_LIBDIR=$tenon_cuda/lib

tenon_saved_cppflags=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $CUDA_CPPFLAGS"
tenon_why=
AS_IF([test "x$with_cuda" = xno], [tenon_why="turned off"], [
    AC_CHECK_HEADERS([cuda.h nvrtc.h cublasLt.h], [],
        [tenon_why="the CUDA toolkit's $ac_header was not found"; break])])
AS_IF([test -z "$tenon_why"], [
    AC_COMPUTE_INT([CUDA_MAJOR], [CUDA_VERSION / 1000], [@%:@include <cuda.h>], [CUDA_MAJOR=0])
    test "$CUDA_MAJOR" -ge 13 || tenon_why="the CUDA toolkit is older than 13.0"])
tenon_why_nccl="there is no cuda backend"
AS_IF([test -z "$tenon_why"],
    [AC_CHECK_HEADER([nccl.h], [tenon_why_nccl=], [tenon_why_nccl="nccl.h was not found"])])
tenon_cudnn_why=$tenon_why
AS_IF([test -z "$tenon_why"], [
    AC_CHECK_HEADERS([cudnn_graph.h], [], [tenon_cudnn_why="the headers of cuDNN 9 were not found"])])
CPPFLAGS=$tenon_saved_cppflags
AC_SUBST([CUDA_CPPFLAGS])
AC_SUBST([CUDA_LIBDIR])
AC_SUBST([CUDA_MAJOR])
TENON_FEATURE([CUDA], [cuda backend], [$tenon_why])
TENON_FEATURE([NCCL], [NCCL collectives], [$tenon_why_nccl])
TENON_FEATURE([CUDNN], [  with cuDNN], [$tenon_cudnn_why])
])
