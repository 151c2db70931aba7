# `make ui` loads this. METERHOUSE_STUDY names the study; without it, build/demo.
load_from:
  - python_module: meterhouse.orchestration.definitions
