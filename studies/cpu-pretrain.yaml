# yaml-language-server: $schema=../docs/study.schema.json
# Real NeMo pretrains a tiny Llama on this machine's CPU, with two processes standing for two GPUs.
# It proves the whole path anywhere. Its timings say nothing about GPUs. `make demo` runs it.
name: cpu-pretrain
workload:
  recipe: llama3_8b
  model: {layers: 2, hidden: 64, ffn_hidden: 128, heads: 4, kv_heads: 2, vocab: 256}
  seq_length: 32
  global_batch_size: 8
cluster:
  gpu: cpu
  gpus_per_node: 2
space:
  tp: [1, 2]
  cp: 1
  micro_batch_size: [1, 4]
constraints:
  - tp == 1 or micro_batch_size > 1
