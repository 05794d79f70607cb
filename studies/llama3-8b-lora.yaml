# yaml-language-server: $schema=../docs/study.schema.json
# The fastest way to fine-tune Llama 3 8B with LoRA on one node.
# Mock data and random weights need no download. llama3-8b-lora-squad.yaml uses real ones.
name: llama3-8b-lora
workload:
  recipe: llama3_8b
  task: lora
  seq_length: 4096
  global_batch_size: 32
cluster: clusters/h100.yaml
space:
  tp: [1, 2]
  pp: [1, 2]
  micro_batch_size: [1, 2, 4]
  recompute: [none, selective]
  precision: [bf16, fp8]
search:
  budget: {trials: 12, gpu_hours: 10}
