# yaml-language-server: $schema=../docs/study.schema.json
# The fastest way to pretrain Llama 3 8B on one node. Start here.
# It trains on mock data, so it needs no download and no token.
name: llama3-8b-pretrain
workload:
  recipe: llama3_8b
  seq_length: 8192
  global_batch_size: 128
cluster: clusters/h100.yaml
space:
  switches: nvidia
  tp: [1, 2, 4]
  pp: [1, 2, 4]
  cp: [1, 2]
  vp: [1, 4, 8]
  micro_batch_size: [1, 2]
  precision: [bf16, fp8]
search:
  budget: {trials: 20, gpu_hours: 40}
