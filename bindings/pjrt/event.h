/* Events: the end of a run, which its outputs share. They are counted references. */
#ifndef TENON_BINDINGS_PJRT_EVENT_H
#define TENON_BINDINGS_PJRT_EVENT_H

#include "bindings/pjrt/abi.h"

#include <tenon/program.h>

/* Waits for the events of one device in turn, and calls those who asked to be told. Its thread
 * starts with the first event that is not ready when someone asks. */
typedef struct pjrt_watcher pjrt_watcher;

/* NULL when memory has run out. */
pjrt_watcher *pjrt_watcher_new(void);
/* Callbacks that are waiting are still called. */
void pjrt_watcher_close(pjrt_watcher *watcher);

/* For what has already happened. It needs no release, but accepts one. */
PJRT_Event *pjrt_ready_event(void);
/* tn_submit, with an event in place of the submission. */
tn_status pjrt_submit(pjrt_watcher *watcher, tn_program *program, tn_tensor *const *inputs,
                      tn_tensor **outputs, PJRT_Event **out_event);
PJRT_Event *pjrt_event_retain(PJRT_Event *event);
void pjrt_event_release(PJRT_Event *event);
/* Gives the event 2 ms to pass, the first time that anyone calls this. */
void pjrt_event_poll_briefly(PJRT_Event *event);

#endif
