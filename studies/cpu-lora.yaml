# yaml-language-server: $schema=../docs/study.schema.json
# Real NeMo fine-tunes a tiny Llama with LoRA on this machine's CPU, from random weights.
# Its timings say nothing about GPUs.
name: cpu-lora
workload:
  recipe: llama3_8b
  task: lora
  model: {layers: 2, hidden: 64, ffn_hidden: 128, heads: 4, kv_heads: 2, vocab: 256}
  seq_length: 32
  global_batch_size: 4
cluster:
  gpu: cpu
  gpus_per_node: 1
space:
  micro_batch_size: [1, 3, 4]
