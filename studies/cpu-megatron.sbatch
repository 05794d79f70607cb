#!/bin/bash
#SBATCH --job-name=cpu-megatron
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=00:30:00
#SBATCH --output=%x-%j.out

# Real Megatron-LM pretrains a tiny model on two nodes' CPUs, in the environment that `make test`
# builds. On GPUs, a script needs neither the shim nor the last line of flags.
CLONE=${CLONE:-..}
export PATH=${BRIDGE_ENV:-$CLONE/.venv-bridge}/bin:$PATH
export OMP_NUM_THREADS=1

TP=1
MICRO_BATCH=1
CHECKPOINTS=checkpoints/$SLURM_JOB_NAME
HEAD=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
ADDRESS=$(scontrol show node "$HEAD" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
export MASTER_ADDR=$ADDRESS MASTER_PORT=$((20000 + RANDOM % 10000)) WORLD_SIZE=$SLURM_NTASKS

FLAGS="--num-layers 4 --hidden-size 64 --num-attention-heads 4 --swiglu --normalization RMSNorm \
    --position-embedding-type rope --disable-bias-linear --attention-dropout 0 --hidden-dropout 0 \
    --seq-length 32 --max-position-embeddings 32 --tokenizer-type NullTokenizer --vocab-size 127 \
    --tensor-model-parallel-size $TP --micro-batch-size $MICRO_BATCH --global-batch-size 8 \
    --bf16 --lr 1e-2 --train-iters 10000 --lr-warmup-iters 5 --log-interval 100 \
    --save $CHECKPOINTS --load $CHECKPOINTS --save-interval 1000 \
    --eval-interval 1000 --eval-iters 2 \
    --transformer-impl local --distributed-backend gloo --num-workers 0"

SHIM="$CLONE/nemo_tune/frameworks/bridge/worker/cpu_shim.py --megatron-lm"
srun bash -c "RANK=\$SLURM_PROCID LOCAL_RANK=\$SLURM_LOCALID \
    python $SHIM $CLONE/studies/cpu_megatron_pretrain.py $FLAGS"
