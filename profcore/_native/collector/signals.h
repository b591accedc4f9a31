/* The signal that samples. It is one that is ignored by default, so that neither an
 * exec nor a program that resets handlers can be killed by it, and one that the program does not
 * use. */
#pragma once

#include <signal.h>

#include "base/common.h"

/* cffi: begin */
/* Any thread. The program is about to set a handler, which must get none of our signals. */
void pc_signal_withhold(int number);
/* Any thread. It has set it. `replaced`: the new handler passes nothing on to ours. */
void pc_signal_release(int number, bool replaced);
/* Any thread. The program blocks this one, as for a sigwait, so any other is better. */
void pc_signal_avoid(int number);
/* Any thread. The program has begun or ceased to ignore some signal. */
void pc_signal_review_mask(void);
/* cffi: end */

/* Collector only. Makes sure that our handler is installed, and returns its signal, or 0. */
int pc_signal_claim(void);
/* Collector only. Drops what is pending for threads that block the signal, if all of it is ours. */
void pc_signal_discard_pending(int number);
