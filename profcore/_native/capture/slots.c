#include "capture/slots.h"

#include "base/clock.h"
#include "base/fork_reset.h"

#define TIMER_TAG UINT64_C(0x70726f6600000000) /* its low half holds the slot's index */

struct pc_slot pc_slots[PC_THREADS_MAX];
_Atomic int pc_slot_count;
static _Atomic uint16_t slot_of_fd[PC_EVENT_FD_MAX]; /* counted from 1 */
/* Orders the filling of a slot before the handler's reads, without relying on the kernel. */
static _Atomic unsigned publications;

struct pc_slot *pc_own_slot(void) {
    for (int i = 0, tid = pc_tid(); i < pc_slot_count; i++)
        if (pc_slots[i].tid == tid)
            return &pc_slots[i];
    return NULL;
}

void pc_slot_publish(void) {
    publications++;
}

void pc_slot_bind_event(const struct pc_slot *slot, int fd) {
    slot_of_fd[fd] = (uint16_t)(slot - pc_slots + 1);
}

uint64_t pc_slot_timer_value(const struct pc_slot *slot) {
    return TIMER_TAG | (uint64_t)(slot - pc_slots);
}

enum pc_signal_source pc_signal_source(const siginfo_t *info, struct pc_slot **slot) {
    (void)atomic_load(&publications);
    if (info->si_code == SI_TIMER) {
        uint64_t index = (uint64_t)info->si_value.sival_ptr ^ TIMER_TAG;
        if (index >= PC_THREADS_MAX)
            return PC_FROM_PROGRAM;
        *slot = &pc_slots[index];
        return PC_FROM_TIMER;
    }
    bool from_fd = info->si_code == POLL_IN || info->si_code == POLL_HUP;
    if (!from_fd || info->si_fd < 0 || info->si_fd >= PC_EVENT_FD_MAX || !slot_of_fd[info->si_fd])
        return PC_FROM_PROGRAM;
    *slot = &pc_slots[slot_of_fd[info->si_fd] - 1];
    return PC_FROM_EVENT;
}

PC_RESET_AFTER_FORK(slots) {
    for (; pc_slot_count; pc_slot_count--)
        pc_slots[pc_slot_count - 1].tid = 0;
}
