# yaml-language-server: $schema=../docs/study.schema.json
# A mixture of experts: how to spread Mixtral 8x7B's experts and layers over 8 nodes.
# It trains on mock data. Real data loads the experts differently, so confirm the winner on yours.
name: mixtral-8x7b
workload:
  recipe: mixtral_8x7b
  seq_length: 4096
  global_batch_size: 256
cluster:
  executor: slurm
  account: my-account
  partition: batch
  nodes: 8
  gpus_per_node: 8
  gpu: h100
  time: "1:00:00"
  image: nvcr.io#nvidia/nemo:25.11.01
  sbatch: {exclusive: true, mem: 0}
space:
  switches: nvidia
  tp: [1, 2]
  pp: [1, 2, 4, 8]
  vp: [1, 4, 8]
  ep: [2, 4, 8]
  etp: [1, 2]
  micro_batch_size: [1, 2]
  precision: [bf16, fp8]
search:
  budget: {trials: 20, gpu_hours: 150}
