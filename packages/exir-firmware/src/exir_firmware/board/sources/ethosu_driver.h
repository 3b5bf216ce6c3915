/* The part of the interface of Arm's Ethos-U driver that firmware calls. */
#ifndef ETHOSU_DRIVER_H
#define ETHOSU_DRIVER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ethosu_driver {
    int jobs;
};

struct ethosu_driver *ethosu_reserve_driver(void);
void ethosu_release_driver(struct ethosu_driver *driver);
void ethosu_flush_dcache(const uint64_t *bases, const size_t *sizes, int count);
int ethosu_invoke_v3(struct ethosu_driver *driver, const void *commands, const int commands_size, uint64_t *const bases,
                     const size_t *sizes, const int count, void *user_argument);

#ifdef __cplusplus
}
#endif

#endif
