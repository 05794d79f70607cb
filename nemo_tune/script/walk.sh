# Follows guards.sh in a walk, which runs on the user's own machine. Only commands that read are
# started. Launchers and containers are stepped over, and the entry point notes what it would get.
# The lines above set nemo_tune_rewriter and _python, and _lenient to go on past `exit` and errors.

nemo_tune_code() { "${nemo_tune_rewriter[@]}" <<<"$*"; }

nemo_tune_guard_file() {
  [ -p "$1" ] || printf '%s\0' "$(command -p realpath -s -- "$1")" >>"$nemo_tune_folder/used"
  command -p head -c 2000000 -- "$1" | command -p tr -d '\r' |
    "${nemo_tune_rewriter[@]}" "$nemo_tune_guards" "$2"
}

nemo_tune_set_up_file() { echo /dev/null; }

# Begins each round of a loop that sleeps. Nothing that it waits for will come, so a strict walk
# ends there, and a lenient one goes on behind the loop.
nemo_tune_waits() {
  ((++nemo_tune_rounds % 10)) || { [ -n "$nemo_tune_lenient" ] && return 1; exit 1; }
}

# A template of a job, or a list of flags, is a part of the script.
nemo_tune_read() {
  [[ -f $1 && ! $1 =~ \.(py|log|out|err)$ && $(command -p stat -L -c %s -- "$1") -lt 100000 ]] &&
    command -p grep -qIE -e "--(micro-batch|tensor-model-parallel)-size" -- "$1" &&
    printf '%s\0' "$(command -p realpath -s -- "$1")" >>"$nemo_tune_folder/used"
}

nemo_tune_submitted() {
  command -p cat -- "$1" >"$nemo_tune_folder/submitted"
  printf '%s\0' "${@:2}" >"$nemo_tune_folder/options"
}

nemo_tune_start() {
  local first=$1 word
  shift
  nemo_tune_words=(:)
  if [ -n "$first" ]; then
    printf '%s\0' "${@:1:first}" >>"$nemo_tune_folder/launchers"
    nemo_tune_words=(nemo_tune_step_over "$first" "$@")
  elif [[ ${1##*/} == python* && -p /dev/stdout ]]; then # it works out a value
    nemo_tune_words=("${nemo_tune_python[@]}" "${@:2}")
  elif [[ ${1##*/} == nvidia-smi && $* == *--query-gpu=count* ]]; then
    nemo_tune_words=(echo "$SLURM_GPUS_ON_NODE")
  elif [[ ${1##*/} == xargs && $# == 1 ]]; then nemo_tune_words=(command -p xargs)
  elif [[ ${1##*/} == nvidia-smi && $2 =~ ^(-L|--list-gpus|--query-gpu) ]]; then
    nemo_tune_words=(command -p seq "$SLURM_GPUS_ON_NODE")
  fi
}

nemo_tune_step_over() (
  set +eu; trap - ERR
  for word in "${@:2:$1}"; do
    word=${word#--env=}
    [[ ! $word =~ ^[A-Z_][A-Z0-9_]*= ]] || export "${word?}"
  done
  shift $(($1 + 1))
  [[ $2 == "$nemo_tune_guards" ]] && exit 0
  [[ $1 == ". "* ]] && set -- bash -c "$1" # what ssh would run
  if [[ ${1##*/} == bash ]]; then # with no profile read
    while [[ $2 =~ ^(-[li]+|--login)$ ]]; do set -- "$1" "${@:3}"; done
    [[ ! $2 =~ ^-[a-z]*c$ ]] || set -- "$1" -c "${@:3}"
    exec "$BASH" "${@:2}"
  fi
  [[ $1 == "$nemo_tune_entry" ]] || exec "$BASH" "$@"
  printf '%s\0' "$PWD" "${@:2}" >"$nemo_tune_folder/arguments"
  command -p env -0 >"$nemo_tune_folder/variables"
  echo 0 >"$nemo_tune_folder/over"
)

nemo_tune_scontrol() {
  case "$1 $2" in
    "show hostname"*) command -p seq -f 'node%g' "$SLURM_NNODES" ;;
    "show job"*) echo "   Command=${nemo_tune_main}" ;;
  esac
}

nemo_tune_mkdir() { [ -d "$1" ] || command -p mkdir -p -- "$(nemo_tune_written "$1")"; }

# Two walks of one script give the same words.
RANDOM=0
date() { command -p date -d @1000000000 "$@"; }
cd() { builtin cd "$(nemo_tune_seen "${@: -1}")" || [ -n "$nemo_tune_lenient" ]; }

if [ -n "$nemo_tune_lenient" ]; then
  exit() { # only so often, since it may be all that ends a loop
    [[ ${FUNCNAME[1]} != nemo_tune_* ]] && ((++nemo_tune_exits < 20)) || builtin exit "$@"
  }
  trap 'set +eu' DEBUG
fi
