# yaml-language-server: $schema=../docs/study.schema.json
# The fastest way to pretrain Llama 3 8B on one node with Megatron-Bridge. With no `space`, it
# searches layouts and precisions under NVIDIA's switches. It needs no download and no token.
name: bridge-llama3-8b
workload:
  framework: bridge
  recipe: llama3_8b
  seq_length: 8192
  global_batch_size: 128
cluster:
  executor: slurm
  account: my-account
  partition: batch
  nodes: 1
  gpus_per_node: 8
  gpu: h100
  time: "1:00:00"
  image: nvcr.io#nvidia/nemo:26.08
  sbatch: {exclusive: true, mem: 0}
search:
  budget: {trials: 20, gpu_hours: 40}
