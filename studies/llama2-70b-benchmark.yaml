# yaml-language-server: $schema=../docs/study.schema.json
# A benchmark, not a search: Llama 2 70B on 16 nodes for 5 steps, BF16 against FP8.
# Both run to the end, with the same layout. Five steps give a first figure and no more.
name: llama2-70b-benchmark
workload:
  recipe: llama2_70b
  seq_length: 4096
  global_batch_size: 256
cluster:
  executor: slurm
  account: my-account
  partition: batch
  nodes: 16
  gpus_per_node: 8
  gpu: h100
  time: "0:30:00"
  image: nvcr.io#nvidia/nemo:25.11.01
  sbatch: {exclusive: true, mem: 0}
space:
  switches: benchmark
  tp: 4
  pp: 4
  cp: 1
  vp: 5
  micro_batch_size: 1
  sequence_parallel: true
  precision: [bf16, fp8]
objective:
  steps: [2, 4] # steps count from 0, and the first two are warm-up
search:
  sampler: grid
  early_stop: false
  baseline: false
