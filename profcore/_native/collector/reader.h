/* Keeps a reader running for the tree while this process's page wants one. A lock on the spool's
 * folder, which the reader inherits, tells whether there is one. */
#pragma once

#include "base/common.h"

/* cffi: begin */
/* For the program's threads. Both lists end in NULL, and must last while the collector does. */
void pc_reader_set_command(char **arguments, char **environment);
/* Has the collector look in its next pass, whenever it last did. */
void pc_reader_check_soon(void);
/* Reaps the keeper that this process has for the reader, if that has ended. False while it lives.
 */
bool pc_reader_reap(void);
/* The collector's descriptor of the spool's folder, or -1. */
int pc_reader_folder(void);
/* cffi: end */

/* Collector only. */
void pc_reader_supervise(int64_t now);
