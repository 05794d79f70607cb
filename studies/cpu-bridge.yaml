# yaml-language-server: $schema=../docs/study.schema.json
# Real Megatron-Bridge pretrains a tiny model with experts on this machine's CPU, from its
# config.json alone. Its timings say nothing about GPUs.
# It needs the environment that `make test` builds.
name: cpu-bridge
workload:
  framework: bridge
  model: models/tiny-moe.json
  seq_length: 32
  global_batch_size: 8
cluster:
  gpu: cpu
  gpus_per_node: 2
  python: ../.venv-bridge/bin/python
space:
  ep: [1, 2]
  micro_batch_size: 4
objective:
  steps: [10, 20]
search:
  baseline: false
