# A library of its own, so that the core links no MPI.
if WITH_MPI
lib_LTLIBRARIES += libtenon-mpi.la
libtenon_mpi_la_SOURCES = mpi/transport.c
libtenon_mpi_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
libtenon_mpi_la_LIBADD = libtenon.la $(MPI_LIBS)
libtenon_mpi_la_LDFLAGS = -version-info 0:0:0 -Wl,-rpath,'$$ORIGIN'
pkginclude_HEADERS += include/tenon/mpi.h
pkgconfig_DATA += tenon-mpi.pc
endif
