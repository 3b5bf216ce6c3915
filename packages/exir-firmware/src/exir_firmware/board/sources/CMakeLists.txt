# Links the folder FIRMWARE, whose target is FIRMWARE_TARGET, with the virtual board.
cmake_minimum_required(VERSION 3.21)
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR arm)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(CMAKE_CXX_COMPILER arm-none-eabi-g++)
set(CMAKE_C_FLAGS_INIT "-mcpu=cortex-m55 -mthumb -mfloat-abi=hard -Os -DNDEBUG -ffunction-sections -fdata-sections")
set(CMAKE_CXX_FLAGS_INIT "${CMAKE_C_FLAGS_INIT} -Wno-psabi")
project(board LANGUAGES C CXX)

add_library(ethosu_core_driver INTERFACE)
target_include_directories(ethosu_core_driver INTERFACE .)
add_subdirectory("${FIRMWARE}" firmware)
target_compile_definitions(${FIRMWARE_TARGET} PRIVATE TOSAC_MEASURE=board_measure)
target_compile_options(${FIRMWARE_TARGET} PRIVATE -include "${CMAKE_CURRENT_SOURCE_DIR}/tosac_board.h")

add_executable(board.elf board.c board_driver.c "${CMAKE_BINARY_DIR}/board_commands.c")
target_link_libraries(board.elf PRIVATE ${FIRMWARE_TARGET} ethosu_core_driver)
target_link_options(board.elf PRIVATE -nostartfiles --specs=nano.specs --specs=nosys.specs -Wl,--gc-sections
                    -T "${CMAKE_CURRENT_SOURCE_DIR}/board.ld")
