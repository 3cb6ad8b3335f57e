/* Communicators, and their collectives on host memory. */
#include "core/device/communicator.h"

#include "core/base/dtype.h"
#include "core/base/memory.h"
#include "core/base/status.h"

#include <math.h>
#include <stdio.h>

static void destroy(tn_object *object) {
    tn_communicator *communicator = (tn_communicator *)object;
    tn_communicator_disconnect(communicator);
    if (communicator->transport.destroy) {
        communicator->transport.destroy(communicator->context);
    }
    tn_free(communicator);
}

tn_status tn_communicator_new(const tn_transport *transport, void *context, int32_t rank,
                              int32_t count, tn_communicator **out_communicator) {
    if (!out_communicator) {
        return tn_status_new(TN_INVALID, "tn_communicator_new: the result has no place");
    }
    *out_communicator = NULL;
    tn_transport own;
    TN_TRY(TN_READ_OPTIONS(tn_transport, &own, transport));
    if (!own.all_reduce || !own.all_gather || !own.broadcast) {
        return tn_status_new(TN_INVALID, "a transport needs all_reduce, all_gather and broadcast");
    }
    if (rank < 0 || rank >= count) {
        return tn_status_new(TN_INVALID, "there is no rank %d in a group of %d", rank, count);
    }
    tn_communicator *communicator = tn_allocate(1, sizeof *communicator);
    if (!communicator) {
        return tn_out_of_memory();
    }
    tn_object_init(&communicator->object, destroy);
    communicator->transport = own;
    communicator->context = context;
    communicator->rank = rank;
    communicator->count = count;
    *out_communicator = communicator;
    return NULL;
}

tn_communicator *tn_communicator_retain(tn_communicator *communicator) {
    if (communicator) {
        tn_object_retain(&communicator->object);
    }
    return communicator;
}

void tn_communicator_release(tn_communicator *communicator) {
    if (communicator) {
        tn_object_release(&communicator->object);
    }
}

int32_t tn_communicator_rank(const tn_communicator *communicator) {
    return communicator ? communicator->rank : 0;
}

int32_t tn_communicator_count(const tn_communicator *communicator) {
    return communicator ? communicator->count : 1;
}

tn_status tn_communicator_split(tn_communicator *communicator, int32_t colour,
                                tn_communicator **out_communicator) {
    tn_status status = NULL;
    if (out_communicator) {
        *out_communicator = NULL;
    }
    if (!out_communicator || colour < 0) {
        status = tn_status_new(TN_INVALID, "a split needs a colour from 0 up and a place for its "
                                           "result");
    } else if (communicator && !communicator->transport.split) {
        status = tn_status_new(TN_UNSUPPORTED, "this communicator cannot be split");
    }
    TN_TRY(tn_communicator_agree(communicator, status));
    return communicator
               ? communicator->transport.split(communicator->context, colour, out_communicator)
               : NULL;
}

/* ---- Moving bytes ---- */

static tn_status check_data(const void *data, size_t size) {
    return !data && size > 0 ? tn_status_new(TN_INVALID, "a collective's data is NULL") : NULL;
}

tn_status tn_communicator_all_gather(tn_communicator *communicator, const void *source,
                                     void *target, size_t bytes) {
    TN_TRY(check_data(source, bytes));
    TN_TRY(check_data(target, bytes));
    if (bytes == 0) {
        return NULL;
    }
    if (!communicator) {
        memmove(target, source, bytes);
        return NULL;
    }
    return communicator->transport.all_gather(communicator->context, source, target, bytes);
}

tn_status tn_communicator_broadcast(tn_communicator *communicator, void *data, size_t bytes,
                                    int32_t root) {
    TN_TRY(check_data(data, bytes));
    if (root < 0 || root >= tn_communicator_count(communicator)) {
        return tn_status_new(TN_INVALID, "there is no rank %d in a group of %d", root,
                             tn_communicator_count(communicator));
    }
    if (!communicator || bytes == 0) {
        return NULL;
    }
    return communicator->transport.broadcast(communicator->context, data, bytes, root);
}

/* ---- Reductions ---- */

static bool transport_takes(tn_dtype dtype, tn_combiner combiner) {
    return dtype == TN_I32 || dtype == TN_I64 ||
           (combiner == TN_COMBINE_SUM && (dtype == TN_F32 || dtype == TN_F64));
}

/* Maps the bits of a double to an integer with the same order, and back. */
static int64_t flip_negative(int64_t bits) {
    return bits < 0 ? bits ^ INT64_MAX : bits;
}

/* An integer that combines as the element does. Unlike the libraries' float maxima, it lets NaN win
 * and puts -0 below +0. */
static int64_t encode(tn_dtype dtype, const void *data, size_t index, tn_combiner combiner) {
    if (!tn_dtype_is_float(dtype)) {
        int64_t value = tn_element_int(dtype, data, index);
        return dtype == TN_U64 && combiner != TN_COMBINE_SUM ? value ^ INT64_MIN : value;
    }
    double value = tn_element_real(dtype, data, index);
    if (isnan(value)) {
        value = copysign(NAN, combiner == TN_COMBINE_MAX ? 1 : -1);
    }
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return flip_negative(bits);
}

static void decode(tn_dtype dtype, void *data, size_t index, tn_combiner combiner, int64_t code) {
    if (!tn_dtype_is_float(dtype)) {
        bool flipped = dtype == TN_U64 && combiner != TN_COMBINE_SUM;
        tn_element_set_int(dtype, data, index, flipped ? code ^ INT64_MIN : code);
        return;
    }
    int64_t bits = flip_negative(code);
    double value;
    memcpy(&value, &bits, sizeof value);
    tn_element_set_real(dtype, data, index, value);
}

static tn_status all_reduce_encoded(tn_communicator *communicator, void *data, size_t count,
                                    tn_dtype dtype, tn_combiner combiner) {
    int64_t *codes = tn_allocate(count, sizeof *codes);
    if (!codes) {
        return tn_out_of_memory();
    }
    for (size_t i = 0; i < count; i++) {
        codes[i] = encode(dtype, data, i, combiner);
    }
    tn_status status = tn_communicator_all_reduce(communicator, codes, count, TN_I64, combiner);
    for (size_t i = 0; i < count && !status; i++) {
        decode(dtype, data, i, combiner, codes[i]);
    }
    tn_free(codes);
    return status;
}

static tn_status sum_widened(tn_communicator *communicator, void *data, size_t count,
                             tn_dtype dtype) {
    float *wide = tn_allocate(count, sizeof *wide);
    if (!wide) {
        return tn_out_of_memory();
    }
    tn_convert_elements(dtype, data, TN_F32, wide, count);
    tn_status status =
        tn_communicator_all_reduce(communicator, wide, count, TN_F32, TN_COMBINE_SUM);
    if (!status) {
        tn_convert_elements(TN_F32, wide, dtype, data, count);
    }
    tn_free(wide);
    return status;
}

tn_status tn_communicator_all_reduce(tn_communicator *communicator, void *data, size_t count,
                                     tn_dtype dtype, tn_combiner combiner) {
    TN_TRY(check_data(data, count));
    if (!tn_dtype_in(dtype, TN_NUMBERS) ||
        (combiner != TN_COMBINE_SUM && combiner != TN_COMBINE_MAX && combiner != TN_COMBINE_MIN)) {
        return tn_status_new(TN_INVALID, "a reduction over ranks is a sum, a maximum or a minimum "
                                         "of numbers");
    }
    if (!communicator || count == 0) {
        return NULL;
    }
    if (transport_takes(dtype, combiner)) {
        return communicator->transport.all_reduce(communicator->context, data, count, dtype,
                                                  combiner);
    }
    if (combiner == TN_COMBINE_SUM && tn_dtype_is_half(dtype)) {
        return sum_widened(communicator, data, count, dtype);
    }
    return all_reduce_encoded(communicator, data, count, dtype, combiner);
}

tn_status tn_communicator_reduce_scatter(tn_communicator *communicator, void *data, size_t count,
                                         tn_dtype dtype) {
    if (communicator && communicator->transport.reduce_scatter && data && count > 0 &&
        transport_takes(dtype, TN_COMBINE_SUM)) {
        return communicator->transport.reduce_scatter(communicator->context, data, count, dtype);
    }
    size_t total = count * (size_t)tn_communicator_count(communicator);
    TN_TRY(tn_communicator_all_reduce(communicator, data, total, dtype, TN_COMBINE_SUM));
    size_t bytes = count * tn_dtype_size(dtype);
    if (bytes > 0) {
        memmove(data, (char *)data + bytes * (size_t)tn_communicator_rank(communicator), bytes);
    }
    return NULL;
}

/* ---- Failing together ---- */

/* Allocates nothing before its last collective, since the failure may be a lack of memory. */
tn_status tn_communicator_agree(tn_communicator *communicator, tn_status status) {
    if (!communicator) {
        return status;
    }
    struct {
        tn_code code;
        char message[1020];
    } report = {0};
    int32_t first = status ? communicator->rank : communicator->count;
    tn_status transfer =
        tn_communicator_all_reduce(communicator, &first, 1, TN_I32, TN_COMBINE_MIN);
    if (!transfer && first == communicator->count) {
        return status;
    }
    if (status) {
        report.code = tn_status_code(status);
        snprintf(report.message, sizeof report.message, "%s", tn_status_message(status));
    }
    if (!transfer) {
        transfer = tn_communicator_broadcast(communicator, &report, sizeof report, first);
    }
    if (status) {
        tn_status_free(transfer);
        return status;
    }
    return transfer ? transfer : tn_status_new(report.code, "rank %d: %s", first, report.message);
}
