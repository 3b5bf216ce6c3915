# Written by tosac. Take it in with add_subdirectory, and link kws_firmware.
cmake_minimum_required(VERSION 3.21)
project(kws_firmware LANGUAGES C)

add_library(kws_firmware STATIC kws.c)
target_include_directories(kws_firmware PUBLIC .)
if(TARGET zephyr_interface)  # It has the CPU's flags.
  target_link_libraries(kws_firmware PRIVATE zephyr_interface)
endif()

set(TOSAC_ETHOSU_DRIVER ethosu_core_driver CACHE STRING "The target that has Arm's driver and ethosu_driver.h")
target_link_libraries(kws_firmware PUBLIC ${TOSAC_ETHOSU_DRIVER})

# For the memory mode Shared_Sram. The call waits until the driver's target is complete.
include(regions.cmake)
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL tosac_set_regions "${TOSAC_ETHOSU_DRIVER}" kws
 NPU_QCONFIG=2 NPU_REGIONCFG_0=3 NPU_REGIONCFG_1=0 NPU_REGIONCFG_2=1)
