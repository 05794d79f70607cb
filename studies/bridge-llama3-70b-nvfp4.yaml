# yaml-language-server: $schema=../docs/study.schema.json
# NVIDIA's NVFP4 benchmark of Llama 3 70B on 64 GB200s is the baseline. Does your rack match the
# published figure, and is another layout or FP8 faster on it?
name: bridge-llama3-70b-nvfp4
workload:
  framework: bridge
  recipe: llama3_70b_pretrain_64gpu_gb200_nvfp4_config
cluster:
  executor: slurm
  account: my-account
  partition: batch
  nodes: 16
  gpus_per_node: 4
  gpu: gb200
  time: "1:00:00"
  image: nvcr.io#nvidia/nemo:26.08
  sbatch: {exclusive: true, mem: 0}
space:
  switches: benchmark
  tp: [1, 2, 4]
  pp: [2, 4, 8]
  vp: [5, 10]
  micro_batch_size: [1, 2]
  precision: [fp8, nvfp4]
search:
  best_for_each: [precision]
  budget: {trials: 16, gpu_hours: 250}
