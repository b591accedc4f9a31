#include "spool/mailbox.h"

#include <string.h>

#include "base/futex.h"
#include "spool/control.h"

/* `asked` is odd while a request is being written. */
uint32_t pc_mailbox_ask(const char *request, size_t size) {
    struct pc_page *page = pc_own_page();
    uint32_t number = (__atomic_or_fetch(&page->asked, 1, __ATOMIC_SEQ_CST) + 1) ?: 2;
    page->request_size = (uint32_t)PC_MIN(size, sizeof page->request);
    memcpy(page->request, request, page->request_size);
    PC_STORE(page->asked, number);
    pc_mailbox_ring();
    return number;
}

bool pc_mailbox_await(uint32_t number, int64_t timeout_ns) {
    struct pc_page *page = pc_own_page();
    uint32_t answered = PC_LOAD(page->answered);
    if (answered != number)
        pc_futex_wait(&page->answered, answered, timeout_ns);
    return PC_LOAD(page->answered) == number;
}

void pc_mailbox_ring(void) {
    struct pc_page *first = pc_control_first_page();
    __atomic_fetch_add(&first->reader_bell, 1, __ATOMIC_SEQ_CST);
    pc_futex_wake(&first->reader_bell);
}

uint32_t pc_mailbox_take(struct pc_page *page, char *out, uint32_t *size) {
    uint32_t number = PC_LOAD(page->asked);
    if (number % 2 || number == PC_LOAD(page->answered))
        return 0;
    *size = PC_LOAD(page->request_size);
    *size = PC_MIN(*size, (uint32_t)sizeof page->request);
    memcpy(out, page->request, *size);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    return PC_LOAD(page->asked) == number ? number : 0;
}

void pc_mailbox_answer(struct pc_page *page, uint32_t number, const char *answer, size_t size) {
    size = PC_MIN(size, sizeof page->answer);
    memcpy(page->answer, answer, size);
    page->answer_size = (uint32_t)size;
    PC_STORE(page->answered, number);
    pc_futex_wake(&page->answered);
}

void pc_mailbox_listen(struct pc_page *first, uint32_t seen, int64_t timeout_ns) {
    pc_futex_wait(&first->reader_bell, seen, timeout_ns);
}
