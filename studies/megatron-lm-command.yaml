# yaml-language-server: $schema=../docs/study.schema.json
# Any training script in place of a recipe: here Megatron-LM's, with a model of Llama 3 8B's shape.
# The command runs once per GPU, with each {knob} and {steps} filled in. It must log every step.
name: megatron-lm-command
workload:
  command: >-
    python /opt/megatron-lm/pretrain_gpt.py
    --tensor-model-parallel-size {tp} --pipeline-model-parallel-size {pp}
    --context-parallel-size {cp} --sequence-parallel --use-distributed-optimizer
    --micro-batch-size {micro_batch_size} --global-batch-size {global_batch_size}
    --train-iters {steps} --log-interval 1 --eval-iters 0 --eval-interval 1000
    --num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336 --num-attention-heads 32
    --group-query-attention --num-query-groups 8 --swiglu --normalization RMSNorm
    --position-embedding-type rope --disable-bias-linear --untie-embeddings-and-output-weights
    --seq-length 8192 --max-position-embeddings 8192 --bf16 --lr 3e-4
    --mock-data --tokenizer-type NullTokenizer --vocab-size 128255
  # The rules and the estimates need to know what the command trains.
  model: {layers: 32, hidden: 4096, ffn_hidden: 14336, heads: 32, kv_heads: 8, vocab: 128256}
  seq_length: 8192
  global_batch_size: 128
cluster:
  executor: slurm
  account: my-account
  partition: batch
  nodes: 2
  gpus_per_node: 8
  gpu: h100
  time: "1:00:00"
  image: nvcr.io#nvidia/nemo:25.11.01
  sbatch: {exclusive: true, mem: 0}
  env: {CUDA_DEVICE_MAX_CONNECTIONS: "1"} # Megatron-LM asks for it under tensor parallelism
space:
  tp: [1, 2, 4]
  pp: [1, 2, 4]
  cp: [1, 2]
  micro_batch_size: [1, 2]
search:
  budget: {trials: 15, gpu_hours: 60}
