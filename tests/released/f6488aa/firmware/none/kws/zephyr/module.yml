# Written by tosac.
name: kws_firmware
build:
  cmake: zephyr
  kconfig: zephyr/Kconfig
