/* How a process asks the reader for something: one request at a time, through its control page.
 * That takes no descriptor and no room on a disk, and outlasts a change of user or root. */
#pragma once

#include "spool/layout.h"

/* cffi: begin */
/* For the program's threads. Returns the request's number. It takes the place of the one before. */
uint32_t pc_mailbox_ask(const char *request, size_t size);
/* False if the answer has not come in time, or a signal has. */
bool pc_mailbox_await(uint32_t number, int64_t timeout_ns);
void pc_mailbox_ring(void);

/* For the reader, which maps pages by itself. Copies the request that waits and returns its
 * number, or 0 if none does. `out` has the size of the page's `request`. */
uint32_t pc_mailbox_take(struct pc_page *page, char *out, uint32_t *size);
void pc_mailbox_answer(struct pc_page *page, uint32_t number, const char *answer, size_t size);
/* Sleeps until the first page's bell has moved on from `seen`. */
void pc_mailbox_listen(struct pc_page *first, uint32_t seen, int64_t timeout_ns);
/* cffi: end */
