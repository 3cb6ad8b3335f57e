/* Communicators over MPI, for every backend. These functions are in libtenon-mpi (pkg-config name
 * tenon-mpi). Collectives are made by the thread that runs a program, so MPI's thread level must
 * allow that. */
#ifndef TENON_MPI_H
#define TENON_MPI_H

#include <mpi.h>
#include <tenon/communicator.h>

TN_BEGIN_DECLARATIONS

/* Collective. All the processes that mpirun started, or this one alone without it. Starts MPI if
 * the caller has not. */
TN_EXPORT TN_MUST_USE tn_status tn_mpi_world(tn_communicator **out_communicator);
/* Collective. The processes of `ranks`, on a duplicate of it; the caller keeps the original. */
TN_EXPORT TN_MUST_USE tn_status tn_mpi_communicator(MPI_Comm ranks,
                                                    tn_communicator **out_communicator);
/* Collective. Ends MPI if tn_mpi_world started it. A rank that has failed alone should exit without
 * this call, so that mpirun stops the others. */
TN_EXPORT void tn_mpi_finish(void);

TN_END_DECLARATIONS

#endif
