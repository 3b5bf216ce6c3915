# Written by tosac. Include it in a Makefile, and add these variables to your own.
KWS_DIR := $(patsubst %/,%,$(dir $(lastword $(MAKEFILE_LIST))))
KWS_SOURCES := $(KWS_DIR)/kws.c
KWS_CFLAGS := -I$(KWS_DIR)
# For compiling Arm's driver.
KWS_DRIVER_CFLAGS := -DNPU_QCONFIG=2 -DNPU_REGIONCFG_0=3 -DNPU_REGIONCFG_1=0 -DNPU_REGIONCFG_2=1
# For linking.
KWS_LDFLAGS :=
