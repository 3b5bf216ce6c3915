/* All but the vector table lies in the largest RAM of QEMU's machine.
   The board's own objects come first, and are left out of the sizes. */
ENTRY(board_reset)
SECTIONS {
  .vectors BOOT : { KEEP(*(.vectors)) }
  .board RAM_START : { EXCLUDE_FILE(*_firmware.a:*) *board*.obj(.text* .rodata* .data* .bss*) }
  .code : {
    *(.text* .rodata* .ARM.extab* .glue* .vfp11* .v4_bx .iplt .igot*)
    . = ALIGN(4);
    constructors_start = .;
    KEEP(*(SORT(.init_array.*) .init_array))
    constructors_end = .;
  }
  .ARM.exidx : { *(.ARM.exidx*) }
  .program : { *(network_model_sec) }
  .samples : { *(input_data_sec) }
  .data : { *(.data*) }
  .pools (NOLOAD) : { pools_start = .; *(.bss.tensor_arena .bss.ethosu_scratch .bss.planned_arenas) }
  .bss (NOLOAD) : { zeroed_start = .; *(.bss* COMMON) zeroed_end = .; }
  .heap (NOLOAD) : ALIGN(8) { heap_start = .; . += 1M; heap_end = .; }
  .stack (NOLOAD) : ALIGN(8) { stack_start = .; . += 64K; stack_end = .; }
  ASSERT(stack_end - RAM_START <= RAM_SIZE, "error: the firmware overflows the memory of QEMU's machine")
  code_size = SIZEOF(.code) + SIZEOF(.ARM.exidx) + SIZEOF(.data);
  program_size = SIZEOF(.program) + placed_constants_size;
  samples_size = SIZEOF(.samples);
  ram_size = SIZEOF(.data) + SIZEOF(.bss) + placed_ram_size;
  pools_size = SIZEOF(.pools);
}
