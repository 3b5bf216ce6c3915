/* Times each layer of the delegates that are C. The hooks always take equally long, so the host subtracts them. */
#include "tosac_board.h"

#include <string.h>

#define ROUNDS 256 /* as in layers.py */

static struct board_slot *layers;
static uint64_t last;

__attribute__((noipa)) void board_after_layer(int index) {
    const uint64_t now = board_ticks();
    layers[index].ticks += now - last;
    layers[index].runs++;
    last = now;
}

__attribute__((noipa)) void board_before_layers(int delegate) {
    layers = board_slots + board_first_slots[delegate] + 1;
    board_after_layer(-1);
}

__attribute__((noipa)) static void no_hook(int number) { (void)number; }

__attribute__((noipa)) static void send_time_of(void (*hook)(int)) {
    const uint64_t start = board_ticks();
    for (int round = 0; round < ROUNDS; round++) hook(0);
    board_send_word((uint32_t)(board_ticks() - start));
}

static void forget(void) { memset(board_slots, 0, board_slot_count * sizeof *board_slots); }

void board_time_hooks(void) {
    if (board_slot_count == 0) return;
    send_time_of(no_hook);
    send_time_of(board_before_layers);
    send_time_of(board_after_layer);
    forget();
}

void board_send_layers(void) {
    if (board_slot_count == 0) return;
    board_send_word(BOARD_LAYERS);
    board_send(board_slots, board_slot_count * sizeof *board_slots);
    forget();
}
