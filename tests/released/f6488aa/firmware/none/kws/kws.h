/* Written by tosac for ethos-u55-128. Sizes are in bytes. README.md says how to build and call it. */
#ifndef KWS_FIRMWARE_H
#define KWS_FIRMWARE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each function that returns an int gives 0 for success, or one of these. */
#define KWS_DAMAGED_PROGRAM (-1)
#define KWS_WRONG_OUTPUT (-2)
#define KWS_NPU_FAILED (-3)
#define KWS_BAD_INDEX (-4)
#define KWS_DIVISION_BY_ZERO (-5)
#define KWS_NOT_INITIALIZED (-6)
#define KWS_BAD_SIZE (-7)
#define KWS_PROGRAM_MISPLACED (-16)
#define KWS_SCRATCH_MISPLACED (-17)
#define KWS_FAST_SCRATCH_MISPLACED (-18)
#define KWS_WRONG_REGIONS (-19)
#define KWS_NO_FAST_SCRATCH (-20)
#define KWS_BAD_MEMORY (-21)
#define KWS_OTHER_PORTS (-22)
#define KWS_NEEDS_MORE_RAM (-23)

/* All its RAM but the stack, and the part of it that a Dedicated_Sram mode needs in SRAM. */
#define KWS_RAM_SIZE 96
#define KWS_FAST_SCRATCH_SIZE 0

/* The part of that RAM which the caller can supply instead: define KWS_CALLER_MEMORY wherever this file is read.
   It starts at a multiple of 32, where the NPU reaches it. Set it before any other call. */
#define KWS_MEMORY_SIZE 96
/* Whether the state lies in it, and so is lost when another model runs there. */
#define KWS_MEMORY_HOLDS_STATE 1
#ifdef KWS_CALLER_MEMORY
int kws_set_memory(void *start, size_t size);
#endif

/* Call it after the NPU's driver is set up, and again after an error. It resets the state. */
int kws_init(void);

/* Starts a new sequence: every state gets its initial value. */
int kws_reset(void);

/* A run that leaves the CPU free while the NPU works. Its fields are private. A start, a poll and a wait give
   KWS_BUSY or the run's result. Until that comes, keep the job where it is and leave the ports alone. */
#define KWS_BUSY 1
struct kws_job {
    int (*steps)(struct kws_job *job);
    int step, status;
    struct ethosu_driver *driver;
    uint64_t bases[3];
    size_t sizes[3];
};
int kws_poll(struct kws_job *job);
int kws_wait(struct kws_job *job);

#ifndef KWS_NO_SELF_TEST
/* Initializes, checks the program's bytes, runs samples against their known results, and resets. */
int kws_self_test(void);
#endif

/* The outputs stay valid until the next run or reset, whatever is written to the inputs. */
#define KWS_IO_OVERLAPS 0

/* A run consumes its inputs, so write all of them before each.
   Where there is a scale, real = SCALE * (integer - ZERO_POINT). */

#define KWS_METHOD "forward"
#define KWS_INPUT_COUNT 1
#define KWS_INPUT_0_NAME "inputs_0"
#define KWS_INPUT_0_DTYPE "float32"
#define KWS_INPUT_0_RANK 2
#define KWS_INPUT_0_SHAPE {1, 4}
#define KWS_INPUT_0_ELEMENTS 4
#define KWS_INPUT_0_SIZE 16
#define KWS_OUTPUT_COUNT 1
#define KWS_OUTPUT_0_NAME "output0"
#define KWS_OUTPUT_0_DTYPE "float32"
#define KWS_OUTPUT_0_RANK 2
#define KWS_OUTPUT_0_SHAPE {1, 4}
#define KWS_OUTPUT_0_ELEMENTS 4
#define KWS_OUTPUT_0_SIZE 16
float *kws_input_0(void);
int kws_run(void);
int kws_start(struct kws_job *job);
const float *kws_output_0(void);

#ifdef __cplusplus
}
#endif

#endif
