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
enum { BOARD_CLEAN = 5, BOARD_INVALIDATE = 6, BOARD_TEXT = 7, BOARD_NO_JOB = 8, BOARD_NO_INTERRUPT = 9, BOARD_NO_DRIVER = 10 };
enum { BOARD_LAYERS = 11 };

void board_send(const void *data, size_t size);
void board_send_word(uint32_t word);
void board_receive(void *data, size_t size);
uint32_t board_receive_word(void);

/* The ticks of SysTick since the start. */
uint64_t board_ticks(void);

/* Counts the CPU's time between the two, except while it stands in for the NPU. */
void board_start_counting(void);
void board_stop_counting(void);

/* The same for pauses, which may be nested. */
void board_pause(void);
void board_resume(void);

/* A delegate that is C has a slot for its start, and then one for each layer. */
struct board_slot {
    uint64_t ticks;
    uint32_t runs, unused;
};
extern struct board_slot board_slots[];
extern const uint32_t board_first_slots[], board_slot_count;

/* The hooks that the firmware calls around the layers. */
void board_before_layers(int delegate);
void board_after_layer(int index);

/* These report what the hooks themselves take, and the slots of the latest call. */
void board_time_hooks(void);
void board_send_layers(void);

/* A job has four regions: the commands, the weights, the scratch and the fast scratch. */
enum { BOARD_FAST_SCRATCH = 3, BOARD_REGIONS };
struct board_region {
    uintptr_t start;
    size_t size;
    uint32_t port;
};
void board_run_job(const struct board_region regions[BOARD_REGIONS]);
void board_clean(uintptr_t start, size_t size);
void board_invalidate(uintptr_t start, size_t size);

/* Says why a real board would wait for ever. */
void board_stall(uint32_t reason);

/* The address that the real board has for one of QEMU's. */
uintptr_t board_address(uintptr_t address);

/* The file of a replaceable program. */
extern const uint8_t board_program[], board_program_end[];

/* Runs the application's main, if there is one. */
int board_main(void);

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
