/* The virtual board: QEMU's Cortex-M55, which talks to the host through two pipes. */
#ifndef TOSAC_BOARD_H
#define TOSAC_BOARD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What the board sends first in each message. calls.py has the same numbers. */
enum { BOARD_DONE = 1, BOARD_NPU_JOB = 2, BOARD_MEASURED = 3, BOARD_FAULT = 4 };

void board_send(const void *data, size_t size);
void board_send_word(uint32_t word);
void board_receive(void *data, size_t size);
uint32_t board_receive_word(void);

/* Counts the CPU's time between the two, except while it stands in for the NPU. */
void board_start_counting(void);
void board_stop_counting(void);

/* Calls one of the firmware's functions, and reports its result, its time, and the stack and heap used so far. */
int board_call(int (*function)(void));

/* Reports the time of a method that the self-test calls. */
int board_measure(uint32_t method_number, int (*function)(void));

/* The host's commands, which are made for each firmware. */
void board_serve(void);

#ifdef __cplusplus
}
#endif

#endif
