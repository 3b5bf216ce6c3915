/* Stands in for Arm's driver. The host's simulator runs each job on a copy of the memory that the NPU would see. */
#include <string.h>

#include "tosac_board.h"
#include "ethosu_driver.h"

enum { WEIGHTS, SCRATCH, FAST_SCRATCH };

static struct ethosu_driver the_driver;

struct ethosu_driver *ethosu_reserve_driver(void) { return &the_driver; }
void ethosu_release_driver(struct ethosu_driver *driver) { (void)driver; }

/* QEMU has no cache. */
void ethosu_flush_dcache(const uint64_t *bases, const size_t *sizes, int count) { (void)bases, (void)sizes, (void)count; }

int ethosu_invoke_v3(struct ethosu_driver *driver, const void *commands, const int commands_size, uint64_t *const bases,
                     const size_t *sizes, const int count, void *user_argument) {
    (void)user_argument;
    board_stop_counting();
    driver->jobs++;
    const size_t fast_size = count > FAST_SCRATCH ? sizes[FAST_SCRATCH] : 0;
    uint8_t *const fast_scratch = fast_size ? (uint8_t *)(uintptr_t)bases[FAST_SCRATCH] : NULL;
    uint8_t *const scratch = (uint8_t *)(uintptr_t)bases[SCRATCH];
    const uint32_t job[] = {BOARD_NPU_JOB,      (uintptr_t)commands, (uint32_t)commands_size, (uint32_t)bases[WEIGHTS],
                            sizes[WEIGHTS],     (uintptr_t)scratch,  sizes[SCRATCH],          (uintptr_t)fast_scratch,
                            fast_size};
    board_send(job, sizeof job);
    board_send(commands, (size_t)commands_size);
    board_send((const void *)(uintptr_t)bases[WEIGHTS], sizes[WEIGHTS]);
    board_send(scratch, sizes[SCRATCH]);
    const int status = (int)board_receive_word();
    board_receive(scratch, sizes[SCRATCH]);
    if (fast_size) memset(fast_scratch, 0x6D, fast_size);
    board_start_counting();
    return status;
}
