# Written by tosac. Zephyr's linker script knows other sections than a vendor's, so Kconfig names them.
if(CONFIG_KWS_FIRMWARE)
  add_subdirectory(.. firmware)
  foreach(area IN ITEMS PROGRAM SCRATCH SAMPLES ARENA)
    target_compile_definitions(kws_firmware PRIVATE "KWS_${area}_SECTION=\"${CONFIG_KWS_${area}_SECTION}\"")
  endforeach()
  target_link_libraries(app PRIVATE kws_firmware)
endif()
