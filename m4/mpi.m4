# TENON_MPI
# Looks for an MPI library, for libtenon-mpi.
AC_DEFUN([TENON_MPI], [
AC_ARG_WITH([mpi], [AS_HELP_STRING([--without-mpi], [leave out libtenon-mpi])])
tenon_why=
AS_IF([test "x$with_mpi" = xno], [tenon_why="turned off by --without-mpi"],
    [PKG_CHECK_MODULES([MPI], [ompi-c], [],
        [PKG_CHECK_MODULES([MPI], [mpi-c], [], [tenon_why="Open MPI was not found"])])])
TENON_FEATURE([MPI], [libtenon-mpi], [$tenon_why])
AC_CONFIG_FILES([tenon-mpi.pc:mpi/tenon-mpi.pc.in])
])
