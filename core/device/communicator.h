/* A communicator as the runtime sees it. */
#ifndef TENON_CORE_DEVICE_COMMUNICATOR_H
#define TENON_CORE_DEVICE_COMMUNICATOR_H

#include "core/base/object.h"

#include <tenon/communicator.h>

struct tn_communicator {
    tn_object object;
    tn_transport transport;
    void *context;
    int32_t rank;
    int32_t count;
    /* Set by tn_communicator_connect: the device, which this keeps, and its plugin's group. */
    tn_device *device;
    void *group;
};

/* Collective. Runs one collective on buffers of `device`, in the order of its queue. */
tn_status tn_communicator_run(tn_communicator *communicator, tn_device *device,
                              const tn_collective *collective);
/* Collective. `word` is a status word of `device`, whose lock the caller holds. If it is clear but
 * another rank's is not, it is set to that rank's error. */
tn_status tn_communicator_share_data_error(tn_communicator *communicator, tn_device *device,
                                           int32_t *word);
/* Leaves the plugin's group, if there is one. */
void tn_communicator_disconnect(tn_communicator *communicator);

#endif
