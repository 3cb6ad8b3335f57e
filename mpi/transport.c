/* The transport of a communicator, over MPI. It uses Tenon's public API alone. */
#include <stdlib.h>
#include <tenon/mpi.h>

/* MPI counts are ints, so more than this goes in pieces. */
#define PIECE ((size_t)1 << 30)

typedef struct group {
    MPI_Comm handle;
    int rank;
    int count;
} group;

static bool started_here;

static tn_status check(int code, const char *call) {
    if (code == MPI_SUCCESS) {
        return NULL;
    }
    char message[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(code, message, &length);
    return tn_status_new(TN_IO_ERROR, "%s failed: %s", call, message);
}

/* MPI aborts the process on a call outside its lifetime. */
static bool is_running(void) {
    int started = 0;
    int ended = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    return started && !ended;
}

static tn_status need_running(void) {
    return is_running() ? NULL : tn_status_new(TN_INVALID, "MPI has not started, or has ended");
}

static int piece_at(size_t done, size_t count) {
    return (int)(count - done < PIECE ? count - done : PIECE);
}

/* Integers are summed as unsigned, which wraps. */
static MPI_Datatype element_type(tn_dtype dtype, tn_combiner combiner) {
    switch (dtype) {
    case TN_F32:
        return MPI_FLOAT;
    case TN_F64:
        return MPI_DOUBLE;
    case TN_I32:
        return combiner == TN_COMBINE_SUM ? MPI_UINT32_T : MPI_INT32_T;
    default:
        return combiner == TN_COMBINE_SUM ? MPI_UINT64_T : MPI_INT64_T;
    }
}

static MPI_Op operation(tn_combiner combiner) {
    if (combiner == TN_COMBINE_SUM) {
        return MPI_SUM;
    }
    return combiner == TN_COMBINE_MAX ? MPI_MAX : MPI_MIN;
}

static tn_status all_reduce(void *context, void *data, size_t count, tn_dtype dtype,
                            tn_combiner combiner) {
    const group *ranks = context;
    TN_TRY(need_running());
    for (size_t done = 0; done < count; done += PIECE) {
        TN_TRY(check(MPI_Allreduce(MPI_IN_PLACE, (char *)data + done * tn_dtype_size(dtype),
                                   piece_at(done, count), element_type(dtype, combiner),
                                   operation(combiner), ranks->handle),
                     "MPI_Allreduce"));
    }
    return NULL;
}

static tn_status broadcast(void *context, void *data, size_t bytes, int32_t root) {
    const group *ranks = context;
    TN_TRY(need_running());
    for (size_t done = 0; done < bytes; done += PIECE) {
        TN_TRY(check(
            MPI_Bcast((char *)data + done, piece_at(done, bytes), MPI_BYTE, root, ranks->handle),
            "MPI_Bcast"));
    }
    return NULL;
}

static tn_status all_gather(void *context, const void *source, void *target, size_t bytes) {
    const group *ranks = context;
    TN_TRY(need_running());
    memmove((char *)target + bytes * (size_t)ranks->rank, source, bytes);
    if (bytes <= PIECE / (size_t)ranks->count) {
        return check(
            MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, target, (int)bytes, MPI_BYTE, ranks->handle),
            "MPI_Allgather");
    }
    for (int root = 0; root < ranks->count; root++) {
        TN_TRY(broadcast(context, (char *)target + bytes * (size_t)root, bytes, root));
    }
    return NULL;
}

static tn_status reduce_scatter(void *context, void *data, size_t count, tn_dtype dtype) {
    const group *ranks = context;
    TN_TRY(need_running());
    if (count <= PIECE / (size_t)ranks->count) {
        return check(MPI_Reduce_scatter_block(MPI_IN_PLACE, data, (int)count,
                                              element_type(dtype, TN_COMBINE_SUM), MPI_SUM,
                                              ranks->handle),
                     "MPI_Reduce_scatter_block");
    }
    TN_TRY(all_reduce(context, data, count * (size_t)ranks->count, dtype, TN_COMBINE_SUM));
    size_t bytes = count * tn_dtype_size(dtype);
    memmove(data, (char *)data + bytes * (size_t)ranks->rank, bytes);
    return NULL;
}

static void destroy(void *context) {
    group *ranks = context;
    if (is_running()) {
        MPI_Comm_free(&ranks->handle);
    }
    free(ranks);
}

static tn_status adopt(MPI_Comm handle, tn_communicator **out_communicator);

static tn_status split(void *context, int32_t colour, tn_communicator **out_communicator) {
    const group *ranks = context;
    MPI_Comm part;
    TN_TRY(need_running());
    TN_TRY(check(MPI_Comm_split(ranks->handle, colour, ranks->rank, &part), "MPI_Comm_split"));
    return adopt(part, out_communicator);
}

/* Takes `handle`, also on failure. */
static tn_status adopt(MPI_Comm handle, tn_communicator **out_communicator) {
    static const tn_transport transport = {
        .size = sizeof transport,
        .all_reduce = all_reduce,
        .all_gather = all_gather,
        .broadcast = broadcast,
        .reduce_scatter = reduce_scatter,
        .split = split,
        .destroy = destroy,
    };
    group *ranks = calloc(1, sizeof *ranks);
    if (!ranks) {
        MPI_Comm_free(&handle);
        return tn_status_new(TN_OUT_OF_MEMORY, "out of memory");
    }
    ranks->handle = handle;
    MPI_Comm_set_errhandler(handle, MPI_ERRORS_RETURN);
    MPI_Comm_rank(handle, &ranks->rank);
    MPI_Comm_size(handle, &ranks->count);
    tn_status status =
        tn_communicator_new(&transport, ranks, ranks->rank, ranks->count, out_communicator);
    if (status) {
        destroy(ranks);
    }
    return status;
}

tn_status tn_mpi_communicator(MPI_Comm ranks, tn_communicator **out_communicator) {
    if (!out_communicator || ranks == MPI_COMM_NULL) {
        return tn_status_new(TN_INVALID, "tn_mpi_communicator needs a group and a place for its "
                                         "result");
    }
    *out_communicator = NULL;
    TN_TRY(need_running());
    MPI_Comm copy;
    TN_TRY(check(MPI_Comm_dup(ranks, &copy), "MPI_Comm_dup"));
    return adopt(copy, out_communicator);
}

tn_status tn_mpi_world(tn_communicator **out_communicator) {
    int started = 0;
    MPI_Initialized(&started);
    if (!started) {
        int level = 0;
        TN_TRY(
            check(MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level), "MPI_Init_thread"));
        started_here = true;
    }
    return tn_mpi_communicator(MPI_COMM_WORLD, out_communicator);
}

void tn_mpi_finish(void) {
    if (started_here && is_running()) {
        MPI_Finalize();
    }
}
