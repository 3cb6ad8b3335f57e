#include "core/runtime/submission.h"

#include "core/base/status.h"

struct tn_submission {
    tn_device *device;
    tn_outcome *outcome;
    bool has_event;
    void *event;
};

tn_status tn_submission_new(tn_device *device, tn_submission **out_submission) {
    *out_submission = tn_allocate(1, sizeof(**out_submission));
    if (!*out_submission) {
        return tn_out_of_memory();
    }
    (*out_submission)->device = tn_device_retain(device);
    return NULL;
}

tn_status tn_submission_mark(tn_submission *submission, tn_outcome *outcome) {
    tn_device *device = submission->device;
    submission->outcome = tn_outcome_retain(outcome);
    if (device->events.record) {
        TN_TRY(tn_device_status(device, device->events.record(device->handle, &submission->event)));
        submission->has_event = true;
    }
    return NULL;
}

tn_status tn_submission_wait(tn_submission *submission) {
    if (!submission) {
        return tn_status_new(TN_INVALID, "tn_submission_wait: the submission is NULL");
    }
    tn_device *device = submission->device;
    TN_TRY(submission->has_event ? NULL : tn_device_drain(device));
    tn_code code =
        submission->has_event ? device->events.wait(device->handle, submission->event) : TN_OK;
    /* Most runs have nothing to report, and then a thread that submits more is not held up. */
    if (code == TN_OK && !submission->outcome) {
        return NULL;
    }
    tn_device_lock(device);
    tn_status status = tn_device_status(device, code);
    status = status ? status : tn_outcome_report(device, submission->outcome, true);
    tn_device_unlock(device);
    return status;
}

bool tn_submission_has_ended(tn_submission *submission) {
    if (!submission) {
        return true;
    }
    tn_device *device = submission->device;
    int32_t has_passed = 1;
    tn_device_lock(device);
    tn_status status =
        submission->has_event && !device->lost
            ? tn_device_status(device,
                               device->events.query(device->handle, submission->event, &has_passed))
            : tn_device_drain(device);
    tn_device_unlock(device);
    bool has_ended = status || has_passed;
    tn_status_free(status);
    return has_ended;
}

void tn_submission_free(tn_submission *submission) {
    if (!submission) {
        return;
    }
    tn_device *device = submission->device;
    tn_device_lock(device);
    if (submission->has_event) {
        device->events.release(device->handle, submission->event);
    }
    tn_outcome_release(device, submission->outcome);
    tn_device_unlock(device);
    tn_device_release(device);
    tn_free(submission);
}
