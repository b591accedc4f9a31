/* Gives the growth of the resident set to stacks. Collector only.
 *
 * A sample of page faults weighs their pages. But a huge page is one fault, and the kernel's own,
 * as in a read, send no signal. So each pass compares the growth with what its samples weigh. The
 * rest goes to those whose thread has had faults: by how far the process's highest size had risen
 * at each or, while it stays below that, by their CPU time. */
#pragma once

#include "capture/faults.h"
#include "spool/control.h"

/* As recording begins. */
void pc_resident_restart(void);
/* Around the draining of the ring. They do nothing unless memory is recorded. */
void pc_resident_begin_pass(struct pc_settings settings);
/* For each sample. `counted` is the size of its faults. */
void pc_resident_add(const struct pc_spooled_sample *sample, int tid, int64_t counted,
                     struct pc_growth growth);
void pc_resident_end_pass(void);
/* Writes the growth that still waits for a sample, under no stack. */
void pc_resident_settle(void);
