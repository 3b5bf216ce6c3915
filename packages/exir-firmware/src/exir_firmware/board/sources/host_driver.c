/* Arm's driver, for firmware that is built for the host. host.py points run_job at the simulator. */
#include "ethosu_driver.h"

int (*run_job)(const void *commands, int size, const uint64_t *bases, const size_t *sizes, int count);

static struct ethosu_driver driver;
static uint64_t cleaned_up_to;

struct ethosu_driver *ethosu_reserve_driver(void) { return &driver; }

void ethosu_release_driver(struct ethosu_driver *released) { (void)released; }

void ethosu_flush_dcache(const uint64_t *bases, const size_t *sizes, int count) {
    cleaned_up_to = count ? *bases + *sizes : 0;
}

/* It refuses a job unless the scratch starts a cache line and has been cleaned. */
int ethosu_invoke_v3(struct ethosu_driver *reserved, const void *commands, const int size, uint64_t *const bases,
                     const size_t *sizes, const int count, void *user) {
    const int is_ready = cleaned_up_to == bases[1] + sizes[1] && bases[1] % 32 == 0;
    (void)reserved;
    (void)user;
    cleaned_up_to = 0;
    return is_ready ? run_job(commands, size, bases, sizes, count) : -1;
}
