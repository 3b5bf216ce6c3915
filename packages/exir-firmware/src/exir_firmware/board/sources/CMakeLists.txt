# Links the folder FIRMWARE, whose target is FIRMWARE_TARGET, with the virtual board.
cmake_minimum_required(VERSION 3.21)
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR arm)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(CMAKE_CXX_COMPILER arm-none-eabi-g++)
set(CMAKE_C_FLAGS "${CPU_FLAGS} -mthumb -Os -DNDEBUG -ffunction-sections -fdata-sections")
set(CMAKE_CXX_FLAGS "${CMAKE_C_FLAGS} -Wno-psabi")
project(board LANGUAGES C CXX)

# What an application would bring: the driver, its cache hooks, and perhaps a main.
add_library(board_support OBJECT "${CMAKE_BINARY_DIR}/board_cache.c")
if(DRIVER)
  add_subdirectory("${DRIVER}" driver)
  target_include_directories(ethosu_core_driver PRIVATE device)
  target_sources(board_support PRIVATE device/registers.c)
  target_link_options(board_support INTERFACE -Wl,--wrap=ethosu_init)
else()
  add_library(ethosu_core_driver STATIC board_driver.c)
  target_include_directories(ethosu_core_driver PUBLIC .)
endif()
if(MAIN)
  target_sources(board_support PRIVATE "${MAIN}" device/console.c)
  target_compile_definitions(board_support PUBLIC BOARD_HAS_MAIN PRIVATE main=board_application)
endif()
target_include_directories(board_support PRIVATE device)
target_compile_definitions(board_support PRIVATE CMSIS_device_header="board_device.h" ${NPU_REGISTERS})
target_link_libraries(board_support PRIVATE ethosu_core_driver ${FIRMWARE_TARGET})

set(TOSAC_CHECK_PLACEMENT OFF CACHE BOOL "The linker fragment has the real board's addresses")
add_subdirectory("${FIRMWARE}" firmware)
target_compile_definitions(${FIRMWARE_TARGET} PRIVATE TOSAC_MEASURE=board_measure TOSAC_BOARD_ADDRESS=board_address
                                              PUBLIC ${DEFINITIONS})
if(COUNTS_LAYERS)
  target_compile_definitions(${FIRMWARE_TARGET} PRIVATE TOSAC_BEFORE_LAYERS=board_before_layers
                                                        CORTEX_M_AFTER_LAYER=board_after_layer)
endif()
target_compile_options(${FIRMWARE_TARGET} PRIVATE -include "${CMAKE_CURRENT_SOURCE_DIR}/tosac_board.h")

add_executable(board.elf board.c board_layers.c board_npu.c "${CMAKE_BINARY_DIR}/board_commands.c")
target_link_libraries(board.elf PRIVATE board_support ${FIRMWARE_TARGET} ethosu_core_driver)
target_include_directories(board.elf PRIVATE .)
target_link_options(board.elf PRIVATE -nostartfiles --specs=nano.specs --specs=nosys.specs -Wl,--gc-sections
                    -Wl,--defsym=BOOT=${BOOT},--defsym=RAM_START=${MEMORY},--defsym=RAM_SIZE=${MEMORY_SIZE}
                    "-T${CMAKE_BINARY_DIR}/board_memories.ld" -T "${CMAKE_CURRENT_SOURCE_DIR}/board.ld")
