# TENON_CPU: what the tuned CPU plugin needs.
AC_DEFUN([TENON_CPU], [
tenon_why=
AC_OPENMP
AS_IF([test -z "$OPENMP_CFLAGS"], [tenon_why="the compiler has no OpenMP"])
PKG_CHECK_MODULES([HWLOC], [hwloc >= 2.0], [], [tenon_why="hwloc was not found"])
PKG_CHECK_MODULES([SLEEF], [sleef], [], [tenon_why="SLEEF was not found"])
AC_CHECK_HEADER([dnnl.h], [], [tenon_why="oneDNN was not found"])
AC_CHECK_LIB([dnnl], [dnnl_engine_create], [:], [tenon_why="oneDNN was not found"])

# GCC at -O2 leaves a loop of two vector steps rolled up unless it may peel.
AC_MSG_CHECKING([whether $CC accepts -fpeel-loops])
tenon_saved_cflags=$CFLAGS
CFLAGS="$CFLAGS -Werror -fpeel-loops"
AC_COMPILE_IFELSE([AC_LANG_SOURCE([int peeled;])],
    [CPU_PEEL_CFLAGS=-fpeel-loops; AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no])])
CFLAGS=$tenon_saved_cflags
AC_SUBST([CPU_PEEL_CFLAGS])

AM_CONDITIONAL([CPU_X86], [test "x$host_cpu" = xx86_64])
TENON_FEATURE([CPU], [cpu backend], [$tenon_why])
])
