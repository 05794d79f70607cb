# yaml-language-server: $schema=../docs/study.schema.json
# A Megatron-LM command line as it stands in an sbatch script, for a model of Llama 3 8B's shape.
# Its flags give the model, the batch and the baseline. With no space, the usual knobs are swept.
name: megatron-lm-llama3-8b
workload:
  framework: megatron
  command: >-
    CUDA_DEVICE_MAX_CONNECTIONS=1 torchrun --nnodes 2 --nproc_per_node 8 --node_rank $SLURM_NODEID
    --master_addr $MASTER_ADDR /opt/megatron-lm/pretrain_gpt.py
    --num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336 --num-attention-heads 32
    --group-query-attention --num-query-groups 8 --swiglu --normalization RMSNorm
    --position-embedding-type rope --disable-bias-linear --untie-embeddings-and-output-weights
    --attention-dropout 0 --hidden-dropout 0 --seq-length 8192 --max-position-embeddings 8192
    --tensor-model-parallel-size 4 --sequence-parallel --use-distributed-optimizer
    --micro-batch-size 1 --global-batch-size 128 --bf16
    --train-iters 200000 --lr 3e-4 --lr-warmup-iters 2000 --lr-decay-style cosine
    --mock-data --tokenizer-type NullTokenizer --vocab-size 128255
    --save /checkpoints --load /checkpoints --save-interval 1000 --eval-interval 1000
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
search:
  budget: {trials: 15, gpu_hours: 60}
