#include "tosac_board.h"

#include <errno.h>
#include <string.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define SYSTICK_VALUE REGISTER(0xE000E018)
#define FAULT_STATUS REGISTER(0xE000ED28)
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)
#define SYSTICK_PERIOD (1u << 24)
#define UNUSED_STACK 0xC5C5C5C5u

enum { SYS_OPEN = 1, SYS_WRITE = 5, SYS_READ = 6, SYS_EXIT = 0x18 };

/* From board.ld. */
extern uint8_t code_size[], program_size[], samples_size[], ram_size[], pools_size[];
extern uint8_t zeroed_start[], zeroed_end[], pools_start[], heap_start[], heap_end[];
extern uint32_t stack_start[], stack_end[];
extern void (*constructors_start[])(void), (*constructors_end[])(void);

static int to_host, from_host;
static volatile uint32_t wraps;
static uint64_t started, counted;
static uint8_t *heap_top = heap_start;

static int semihost(int operation, uintptr_t first, uintptr_t second, uintptr_t third) {
    const uintptr_t block[] = {first, second, third};
    register int result __asm__("r0") = operation;
    register uintptr_t argument __asm__("r1") = operation == SYS_EXIT ? first : (uintptr_t)block;
    __asm__ volatile("bkpt 0xAB" : "+r"(result) : "r"(argument), "m"(block) : "memory");
    return result;
}

/* Both calls return the number of bytes that they left. None is moved once the host has gone. */
static void transfer(int operation, int file, uintptr_t data, size_t size) {
    while (size > 0) {
        const size_t left = (size_t)semihost(operation, (uintptr_t)file, data, size);
        if (left >= size) semihost(SYS_EXIT, 0x20026, 0, 0);
        data += size - left;
        size = left;
    }
}

void board_send(const void *data, size_t size) { transfer(SYS_WRITE, to_host, (uintptr_t)data, size); }
void board_send_word(uint32_t word) { board_send(&word, sizeof word); }
void board_receive(void *data, size_t size) { transfer(SYS_READ, from_host, (uintptr_t)data, size); }

uint32_t board_receive_word(void) {
    uint32_t word = 0;
    board_receive(&word, sizeof word);
    return word;
}

uint64_t board_ticks(void) {
    uint32_t high, low;
    do {
        high = wraps;
        low = SYSTICK_VALUE;
    } while (high != wraps || low == 0);
    return (uint64_t)high * SYSTICK_PERIOD + (SYSTICK_PERIOD - low);
}

void board_start_counting(void) { started = board_ticks(); }
void board_stop_counting(void) { counted += board_ticks() - started; }

static int count(int (*function)(void)) {
    counted = 0;
    board_start_counting();
    const int status = function();
    board_stop_counting();
    return status;
}

int board_measure(uint32_t method_number, int (*function)(void)) {
    const int status = count(function);
    board_send_layers();
    const uint32_t message[] = {BOARD_MEASURED, method_number, (uint32_t)counted, (uint32_t)(counted >> 32)};
    board_send(message, sizeof message);
    return status;
}

int board_call(int (*function)(void)) {
    const int status = count(function);
    board_send_layers();
    const uint32_t *deepest = stack_start;
    while (*deepest == UNUSED_STACK) deepest++;
    const uint32_t reply[] = {BOARD_DONE, (uint32_t)status, (uint32_t)counted, (uint32_t)(counted >> 32),
                              (uintptr_t)stack_end - (uintptr_t)deepest, (uint32_t)(heap_top - heap_start)};
    board_send(reply, sizeof reply);
    return status;
}

void *_sbrk(ptrdiff_t more) {
    if (more > heap_end - heap_top) {
        errno = ENOMEM;
        return (void *)-1;
    }
    heap_top += more;
    return heap_top - more;
}

static void on_fault(void) {
    board_send_word(BOARD_FAULT);
    board_send_word(FAULT_STATUS);
    for (;;) board_receive_word();
}

void _exit(int status) {
    (void)status;
    on_fault();
    __builtin_unreachable();
}

void *__dso_handle;

static void on_systick(void) { wraps++; }

void board_reset(void) {
#ifdef __ARM_FP
    COPROCESSOR_ACCESS |= 0xFu << 20;
#endif
    __asm__ volatile("dsb\n isb");
    memset(zeroed_start, 0, (size_t)(zeroed_end - zeroed_start));
    /* A real board leaves the sections of the pools as it finds them. */
    memset(pools_start, 0x5B, (uintptr_t)pools_size);
    for (volatile uint32_t *word = stack_start; word < stack_end - 16; word++) *word = UNUSED_STACK;
#if __ARM_ARCH >= 8
    __asm__ volatile("msr msplim, %0" : : "r"(stack_start));
#endif
    to_host = semihost(SYS_OPEN, (uintptr_t)"to_host", 5, 7);
    from_host = semihost(SYS_OPEN, (uintptr_t)"from_host", 1, 9);
    SYSTICK_RELOAD = SYSTICK_PERIOD - 1;
    SYSTICK_CONTROL = 7;
    const uint32_t sizes[] = {(uintptr_t)code_size, (uintptr_t)program_size, (uintptr_t)samples_size,
                              (uintptr_t)ram_size + (uintptr_t)pools_size};
    board_send(sizes, sizeof sizes);
    board_time_hooks();
    for (void (**constructor)(void) = constructors_start; constructor < constructors_end; constructor++) (*constructor)();
    board_serve();
}

__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*handlers[15])(void);
} vectors = {stack_end, {board_reset, on_fault, on_fault, on_fault, on_fault, on_fault, on_fault, [14] = on_systick}};
