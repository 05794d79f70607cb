# yaml-language-server: $schema=../docs/study.schema.json
# Real Megatron-LM pretrains a tiny model on this machine's CPU, with two processes for two GPUs.
# Its timings say nothing about GPUs. It needs the environment that `make test` builds.
name: cpu-megatron
workload:
  framework: megatron
  command: >-
    torchrun --standalone --nproc_per_node 2
    ../nemo_tune/frameworks/bridge/worker/cpu_shim.py --megatron-lm cpu_megatron_pretrain.py
    --num-layers 4 --hidden-size 64 --num-attention-heads 4 --swiglu --normalization RMSNorm
    --position-embedding-type rope --disable-bias-linear --attention-dropout 0 --hidden-dropout 0
    --seq-length 32 --max-position-embeddings 32 --tokenizer-type NullTokenizer --vocab-size 127
    --micro-batch-size 1 --global-batch-size 8 --bf16 --lr 1e-2
    --train-samples 80000 --lr-warmup-samples 40 --log-interval 100
    --save checkpoints --load checkpoints --save-interval 1000
    --transformer-impl local --distributed-backend gloo --num-workers 0
cluster:
  gpu: cpu
  gpus_per_node: 2
  python: ../.venv-bridge/bin/python
space:
  tp: [1, 2]
  micro_batch_size: [1, 4]
constraints:
  - tp == 1 or micro_batch_size > 1
objective:
  steps: 10-20
