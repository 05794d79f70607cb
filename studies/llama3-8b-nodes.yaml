# yaml-language-server: $schema=../docs/study.schema.json
# How Llama 3 8B scales: parallelism, precision and the number of nodes, swept together.
# More nodes always shorten the step, so the objective is what each GPU gets done.
name: llama3-8b-nodes
workload:
  recipe: llama3_8b
  seq_length: 8192
  global_batch_size: 256
cluster:
  executor: slurm
  account: my-account
  partition: batch
  nodes: 8
  gpus_per_node: 8
  gpu: h100
  time: "2:00:00"
  image: nvcr.io#nvidia/nemo:25.11.01
  sbatch: {exclusive: true, mem: 0}
space:
  switches: nvidia
  nodes: [1, 2, 4, 8]
  tp: [1, 2, 4]
  pp: [1, 2]
  cp: [1, 2]
  micro_batch_size: [1, 2]
  precision: [bf16, fp8]
objective:
  metric: tokens_per_second_per_gpu
search:
  parallel: 2
  budget: {trials: 30, gpu_hours: 150}
