/* Written by tosac. The driver's two hooks for a CPU with a data cache. Leave them out if your SDK has its own. */
#include CMSIS_device_header

#include "ethosu_driver.h"

static void clean(uintptr_t start, size_t size) {
#if defined(__DCACHE_PRESENT) && __DCACHE_PRESENT
    SCB_CleanDCache_by_Addr((void *)start, (int32_t)size);
#else
    (void)start, (void)size;
#endif
}

static void invalidate(uintptr_t start, size_t size) {
#if defined(__DCACHE_PRESENT) && __DCACHE_PRESENT
    SCB_InvalidateDCache_by_Addr((void *)start, (int32_t)size);
#else
    (void)start, (void)size;
#endif
}

#if ETHOSU_DRIVER_VERSION_MAJOR >= 1
void ethosu_flush_dcache(const uint64_t *bases, const size_t *sizes, int count) {
    for (int i = 0; i < count; i++) clean((uintptr_t)bases[i], sizes[i]);
}

void ethosu_invalidate_dcache(const uint64_t *bases, const size_t *sizes, int count) {
    for (int i = 0; i < count; i++) invalidate((uintptr_t)bases[i], sizes[i]);
}
#else
void ethosu_flush_dcache(uint32_t *start, size_t size) { clean((uintptr_t)start, size); }
void ethosu_invalidate_dcache(uint32_t *start, size_t size) { invalidate((uintptr_t)start, size); }
#endif
