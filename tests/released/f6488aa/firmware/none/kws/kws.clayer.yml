# Written by tosac. Name this file under `layers:` in a .cproject.yml.
layer:
  type: ML-Model
  description: The model kws
  packs:
    - pack: ARM::CMSIS-Ethos-U
  components:
    - component: "Machine Learning:NPU Support:Ethos-U Driver&Generic U55"
  define:
    - NPU_QCONFIG: 2
    - NPU_REGIONCFG_0: 3
    - NPU_REGIONCFG_1: 0
    - NPU_REGIONCFG_2: 1
  add-path:
    - .
  groups:
    - group: "kws"
      files:
        - file: kws.c
