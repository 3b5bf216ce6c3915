/* Written by tosac. A first run on a board: it sets up the NPU, runs the self-test, and counts the NPU's cycles.

   Define CMSIS_device_header as your device's header, in quotes, and these from it:
     NPU_BASE         the address of the NPU's registers
     NPU_IRQ          the number of its interrupt
     NPU_IRQ_HANDLER  the name of that interrupt's handler in the vector table
   Clocks, the NPU's power and the console are the board's to set up before. The driver needs malloc. */
#include <stdio.h>
#include <string.h>

#include CMSIS_device_header

#include "ethosu_driver.h"
#include "pmu_ethosu.h"
#include "kws.h"

#ifndef NPU_IS_SECURE
#define NPU_IS_SECURE 1
#endif

static struct ethosu_driver npu;

void NPU_IRQ_HANDLER(void);
void NPU_IRQ_HANDLER(void) { ethosu_irq_handler(&npu); }

static int measure(const char *method, int (*run)(void), unsigned long estimate) {
    ETHOSU_PMU_Enable(&npu);
    ETHOSU_PMU_PMCCNTR_CFG_Set_Start_Event(&npu, ETHOSU_PMU_NPU_ACTIVE);
    ETHOSU_PMU_PMCCNTR_CFG_Set_Stop_Event(&npu, ETHOSU_PMU_NPU_IDLE);
    ETHOSU_PMU_CYCCNT_Reset(&npu);
    ETHOSU_PMU_CNTR_Enable(&npu, ETHOSU_PMU_CCNT_Msk);
    const int status = run();
    printf("%s returned %d, after %lu cycles of the NPU", method, status, (unsigned long)ETHOSU_PMU_Get_CCNTR(&npu));
    if (estimate) printf(". The estimate is %lu", estimate);
    printf(".\n");
    ETHOSU_PMU_Disable(&npu);
    return status;
}

int main(void) {
    /* The driver gets no fast memory: the firmware has its own, if it needs any. */
    if (ethosu_init(&npu, (void *)(NPU_BASE), NULL, 0, NPU_IS_SECURE, 1) != 0) {
        printf("The driver finds no ethos-u55-128 at NPU_BASE, in that security state.\n");
        return 1;
    }
    NVIC_EnableIRQ(NPU_IRQ);

    int status = kws_self_test();
    printf("The self-test returned %d.\n", status);
    if (status != 0) return status;

    memset(kws_input_0(), 0, KWS_INPUT_0_SIZE);
    status |= measure(KWS_METHOD, kws_run, 128ul);
    return status;
}
