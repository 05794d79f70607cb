# What a copy of the user's script calls, so that it reaches our entry point and harms no real run.
#
# Nothing that exists is written, moved or removed. What the script writes goes to a shadow, under
# $nemo_tune_folder/files, where its later commands find it. Once the training has ended, so has the
# script. The lines above these set nemo_tune_folder, _study, _program, _originals, _way and
# _markers. It needs bash 4.2, and assumes nothing of PATH, IFS or the shell's options.

nemo_tune_entry=$nemo_tune_folder/entry.py
nemo_tune_guards=$nemo_tune_folder/guards.sh
nemo_tune_files=$(command -p realpath -m -- "$nemo_tune_folder/files") || exit
nemo_tune_0=${nemo_tune_0:-$0}

# Commands that only read. Each list is a pattern for a command's name, or for its whole line.
nemo_tune_readers='^(cat|ls|wc|head|tail|[ef]?grep|[gm]?awk|sed|cut|tr|sort|uniq|paste|seq|expr|bc'
nemo_tune_readers+='|dirname|basename|realpath|readlink|stat|test|which|date|hostname|whoami|id|jq'
nemo_tune_readers+='|uname|nproc|printenv|envsubst|getopt|pgrep|shuf|rev|tac|diff|cmp|md5sum|cksum'
nemo_tune_readers+='|sha[0-9]+sum|cd|pushd|pwd|printf|echo|true|false)$'
nemo_tune_writers='^(rm|unlink|mv|cp|ln|rsync|mkdir|touch|tee|truncate|chmod|mktemp|sbatch|scontrol'
nemo_tune_writers+='|kill)$'
nemo_tune_skipped='^(scancel|qsub|qdel|salloc|p?kill|killall|crontab|at|mailx?|sendmail|rmdir|shred'
nemo_tune_skipped+='|dd|chown|chgrp|setfacl|scp|install|gzip|bzip2|xz|zstd|zip|tensorboard|wandb'
nemo_tune_skipped+='|pigz|logrotate|savelog)( |$)'
nemo_tune_skipped+='|^git .*\b(pull|checkout|switch|clean|reset|restore|stash|commit|tag|push|rm|add)\b'
nemo_tune_skipped+='|^(aws|gsutil|gcloud|rclone|s5cmd|mc|lfs) .*\b(rm|mv|sync|delete|purge|setstripe)\b'
nemo_tune_skipped+='|^curl .*(POST|PUT|DELETE| -[dFT] | --data| --json)|^perl -[a-z]*i'
nemo_tune_skipped+='|^[gm]?awk .*(-i ?inplace|system *\()'
nemo_tune_skipped+='|^tar ([a-z]*c[a-z]* |(.* )?(-[a-z]*c[a-z]* |--create|--remove-files))'
# Commands that start another, which is one of their words.
nemo_tune_carriers='^(srun|mpirun|mpiexec|xargs|find|env|timeout|nice|ionice|sudo|ssh|pdsh|parallel'
nemo_tune_carriers+='|apptainer|singularity|flock|stdbuf|setsid)$'
# Commands whose -o names a file that they write.
nemo_tune_reporters='^(sort|shuf|time|nsys|ncu|rocprof(v.)?|py-spy|strace)$'
# Programs that may be installed as shell scripts, such as a version manager's shims.
nemo_tune_tools='/shims/[^/]+$|/((python|pip)[0-9.]*|torchrun|deepspeed|accelerate|uvx?|poetry|pixi'
nemo_tune_tools+='|conda|(micro)?mamba|pyenv|asdf|mise)$'
# The site's set-up, which runs as it is.
nemo_tune_set_up='^/(etc|usr/share)/|/(activate|conda\.sh|mamba\.sh|setvars\.sh|setup-env\.sh|\.bashrc'
nemo_tune_set_up+='|\.bash_profile|\.profile)$|/(profile\.d|init|lmod)/'

# nemo_tune_run COMMAND...: every command of a copy comes through here.
nemo_tune_run() {
  local nemo_tune_options=${-//[^euxv]/} nemo_tune_words nemo_tune_then=
  set +euxv
  nemo_tune_end_if_over
  nemo_tune_decide "$@" || : # so that the script's trap on errors sees none of ours
  set -"${nemo_tune_options:-B}"
  if [ -z "$nemo_tune_then" ]; then "${nemo_tune_words[@]}"; return; fi
  local nemo_tune_status=0
  "${nemo_tune_words[@]}" || nemo_tune_status=$?
  if [[ $nemo_tune_then == trained && ($nemo_tune_status != 0 || ! -s $nemo_tune_folder/over) ]]; then
    echo "$nemo_tune_status" >"$nemo_tune_folder/over"
  fi
  exit "$nemo_tune_status"
}

# Not in a launcher's tasks: one may start only after another has ended.
nemo_tune_end_if_over() {
  local status
  [[ $NEMO_TUNE_BATCH && -s $nemo_tune_folder/over ]] || return 0
  read -r status <"$nemo_tune_folder/over"
  exit "$status"
}

nemo_tune_skip() {
  echo "nemo-tune: a trial leaves out the script's ${1##*/}" >>"$nemo_tune_folder/job.log"
}

nemo_tune_refuse() {
  echo "nemo-tune error: $*" >>"$nemo_tune_folder/job.log"
  echo 2 >"$nemo_tune_folder/over"
  exit 2
}

# Sets nemo_tune_words to what runs in the command's place.
nemo_tune_decide() {
  local IFS=$' \t\n' name kind word is_bare= last=
  while [[ $1 =~ ^(command|builtin|exec|nohup|/usr/bin/time)$ && $2 =~ ^([^-]|-p$|--$) ]]; do
    [ "$1" != exec ] || nemo_tune_then=exit
    [[ $2 != -* ]] || shift
    is_bare=1
    shift
  done
  name=${1##*/} kind=$(type -t -- "$1")
  if [ $# = 0 ]; then nemo_tune_words=(:)
  elif [[ $kind == function && -z $is_bare ]]; then nemo_tune_words=("$@")
  elif [[ "$1 $2" == "command -v" ]]; then nemo_tune_words=(nemo_tune_which "${@:3}")
  elif [[ $1 == eval ]]; then nemo_tune_words=(eval "$(nemo_tune_code "${@:2}")")
  elif [[ $name == sed && " $*" =~ \ (-[a-zA-Z]*i|--in-place) ]]; then
    nemo_tune_words=(nemo_tune_change "$@")
  elif [[ $name =~ $nemo_tune_writers ]]; then nemo_tune_words=(nemo_tune_change "$@")
  elif [[ "$name ${*:2}" =~ $nemo_tune_skipped ]] || nemo_tune_is_removal "$@"; then
    nemo_tune_words=(nemo_tune_skip "$@")
  elif [[ $name == python* && ${2:--} == - && -z $nemo_tune_rewriter ]]; then
    nemo_tune_words=(nemo_tune_feed_python "$@")
  elif [[ $name =~ $nemo_tune_readers || $kind == builtin ]]; then
    nemo_tune_words=(command "$1")
    for word in "${@:2}"; do
      [[ $name =~ $nemo_tune_reporters && $last == -o ]] && word=$(nemo_tune_written "$word")
      nemo_tune_translate "${word//.py.nemo-tune/.py}"
      nemo_tune_words+=("$nemo_tune_found") last=$word
      nemo_tune_read "$nemo_tune_found"
    done
  else nemo_tune_launch "$@"
  fi
}

nemo_tune_which() { type -P "$@" || command -v "$@"; }

# A word with a space or a sign is code or a setting, unless it is the file's path.
nemo_tune_is_program() {
  [[ ${1##*/} =~ ^($nemo_tune_program)(\.nemo-tune)?$ ]] &&
    [[ $1 != *[=\ ]* || -f ${1%.nemo-tune} ]]
}

# Whether it is Python, other than the training, that removes or moves files.
nemo_tune_is_removal() {
  local word
  [[ " $*" == *[\ /]python* || $1 == *.py ]] || return
  [[ $* =~ $nemo_tune_program || $* == *"$nemo_tune_entry"* ]] && return 1
  [[ $* =~ $nemo_tune_removes ]] && return
  for word; do
    [[ $word == *.py && -f $word ]] && command -p grep -qE "$nemo_tune_removes" "$word" && return
  done
}

nemo_tune_feed_python() {
  local code
  code=$(command -p cat)
  if [[ $code =~ $nemo_tune_removes ]]; then nemo_tune_skip "$1"; else command "$@" <<<"$code"; fi
}

# A command that may start anything: the program, a script, a string of code, or a writer.
nemo_tune_launch() {
  local word last= words=() shell= first= is_script= is_srun= name=${1##*/} mounts=
  local outputs='--log.dir|--output-filename'
  while [ $# -gt 0 ]; do
    word=$1
    shift
    if [[ $word == "$nemo_tune_entry" ]]; then
      : "${first:=${#words[@]}}"
      words+=("$word" "${@//.py.nemo-tune/.py}")
      break
    elif nemo_tune_is_program "$word" && [ -z "$is_script" ]; then
      set -- "$nemo_tune_entry" "$word" "$@"
      continue
    elif nemo_tune_is_program "$word"; then words+=("$word" "$@"); break # for the script to start
    elif [ -n "$is_script" ]; then nemo_tune_translate "$word"; word=$nemo_tune_found
    elif [[ ${word##*/} =~ ^(ba|da)?sh$ ]]; then shell=${#words[@]} word=${word%"${word##*/}"}bash
    elif [[ -n $shell && $last =~ ^-[a-z]*c$ ]]; then
      word=". $(printf %q "$nemo_tune_guards") || exit; $(nemo_tune_code "$word")"
      first=$shell is_script=1
    elif [[ $name =~ ^(ssh|pdsh)$ && $word == *[[:space:]]* && $last != -o ]]; then
      word=". $(printf %q "$nemo_tune_guards") || exit; $(nemo_tune_code "$word")"
      first=${#words[@]} is_script=1
    elif [[ $is_srun && $word =~ ^(-[oe]|--output|--error)$ ]]; then shift; continue
    elif [[ $is_srun && $word =~ ^(-[oe].|--output=|--error=) ]]; then continue
    elif [[ $name == find && $word == -delete ]]; then word=-true
    elif [[ $last =~ ^($outputs)$ ]]; then word=$(nemo_tune_written "$word")
    elif [[ ${words[*]} =~ flock(\ (-[^\ ]*|[0-9.]+))*$ && ! $word =~ ^(-|[0-9.]+$) ]]; then
      word=$(nemo_tune_written "$word") # the lock's file
    elif [[ $word =~ ^($outputs)= ]]; then word=${word%%=*}=$(nemo_tune_written "${word#*=}")
    elif [[ $name =~ $nemo_tune_carriers && $last && ! $last =~ ^(-J|--job-name|-i?name|pip3?)$ ]] &&
      [[ ${word##*/} =~ $nemo_tune_writers || "${word##*/} $*" =~ $nemo_tune_skipped ]]; then
      first=${#words[@]}
      words+=(bash "$nemo_tune_guards" "$word" "$@")
      break
    elif nemo_tune_find_script "$word" "$shell"; then
      word=$(nemo_tune_copy_of "$nemo_tune_found" "$word") first=${shell:-${#words[@]}} is_script=1
    else
      [[ $word == *:/* ]] && mounts+=,${word#*=}
      nemo_tune_translate "$word"
      word=$nemo_tune_found
    fi
    [[ $word != -* && ($last != -* || $last == *=*) ]] && is_srun= # its options have ended
    [[ ${word##*/} == srun ]] && is_srun=1
    [[ ${word##*/} =~ $nemo_tune_reporters ]] && outputs+='|-o|--output'
    words+=("$word") last=$word
  done
  if [[ $shell && -z $first && " ${words[*]:shell + 1}" =~ ^(\ (-[a-z]*|--login))*\ ?$ ]]; then
    word='eval "$(nemo_tune_code "$(command -p cat)")"' # the shell's code comes on its input
    words+=(-c ". $(printf %q "$nemo_tune_guards") || exit; $word") first=$shell is_script=1
  fi
  nemo_tune_end_if_over
  [ -n "$is_script" ] || nemo_tune_require_entry "${words[*]}"
  nemo_tune_start "$first" "${words[@]}"
}

# Stops the script at a Python file with Megatron's flags, which is not the program.
nemo_tune_require_entry() {
  local flags=$'[^\n;|]* --(num-layers|micro-batch-size|tensor-model-parallel-size)[ =]'
  local line=${1//\\$'\n'/ }
  [[ $line =~ $nemo_tune_program ]] && return
  [[ " $line" =~ .*[^[:alnum:]_.-]([[:alnum:]_.-]+\.py|-m\ [[:alnum:]_.]+)[\"\']?$flags ]] || return 0
  nemo_tune_refuse "the script starts ${BASH_REMATCH[1]} with Megatron's flags, and a trial" \
    "cannot stand in for that. If it is a file that trains, name it as workload.program."
}

# nemo_tune_start INDEX WORD...: the word at INDEX is the first that does not belong to a launcher.
nemo_tune_start() {
  local name variables=() bound=${APPTAINER_BIND:-$SINGULARITY_BIND}
  [ "$1" = 0 ] || variables+=(NEMO_TUNE_BATCH=)
  shift
  [[ ,$bound, == *",$nemo_tune_study,"* ]] || bound=${bound:+$bound,}$nemo_tune_study
  for name in $(compgen -e); do
    if [[ ${!name} == *[/.]* ]] && nemo_tune_find_shadow "${!name}" && [ -f "$nemo_tune_found" ]; then
      variables+=("$name=$nemo_tune_found")
    fi
  done
  variables+=("APPTAINER_BIND=$bound" "SINGULARITY_BIND=$bound")
  nemo_tune_mount "$@"
  nemo_tune_words=(command -p env "${variables[@]}" "PATH=$PATH" "${nemo_tune_words[@]}")
  if [[ $* == *"$nemo_tune_entry"* ]]; then
    nemo_tune_words=(nemo_tune_logged "${nemo_tune_words[@]}") nemo_tune_then=trained
  fi
}

nemo_tune_logged() { "$@" >>"$nemo_tune_folder/job.log" 2>&1; }

# A container gets the study's folder, which holds the entry point.
nemo_tune_mount() {
  local index mount=$nemo_tune_study:$nemo_tune_study
  nemo_tune_words=("$@")
  for index in "${!nemo_tune_words[@]}"; do
    case "${nemo_tune_words[index]##*/} ${nemo_tune_words[index + 1]}" in
      "docker run" | "podman run" | "podman-hpc run")
        nemo_tune_words=("${@:1:index + 2}" -v "$mount" "${@:index + 3}"); return ;;
      "enroot start")
        nemo_tune_words=("${@:1:index + 2}" --mount "$mount" "${@:index + 3}"); return ;;
    esac
    case ${nemo_tune_words[index]} in
      --container-mounts) nemo_tune_words[index + 1]+=${nemo_tune_words[index + 1]:+,}$mount; return ;;
      --container-mounts=) nemo_tune_words[index]+=$mount; return ;;
      --container-mounts=*) nemo_tune_words[index]+=,$mount; return ;;
    esac
  done
  if [[ ${1##*/} == srun && " $*" =~ \ --(container-image|container-name|environment)[\ =] ]]; then
    nemo_tune_words=("$1" "--container-mounts=$mount" "${@:2}")
  fi
}

# Scripts that the script starts or sources

# nemo_tune_find_script WORD [IS_READ_BY_A_SHELL]: sets nemo_tune_found to its file.
nemo_tune_find_script() {
  local mount inside first file=$1
  [[ $1 != -* && ! $1 =~ $nemo_tune_set_up ]] || return
  for mount in ${mounts//,/ }; do # the word may be a path inside a container
    inside=${mount#*:} inside=${inside%%:*}
    [[ $1 == "$inside"/* && ! -f $file ]] && file=${mount%%:*}${1#"$inside"}
  done
  nemo_tune_find_shadow "$file" && file=$nemo_tune_found
  [[ $file == */* || -f $file || $file != *.sh ]] || file=$(type -P "$file")
  nemo_tune_found=$file
  [[ -f $file && -r $file ]] || return
  [[ -n $2 || $file == *.sh ]] && return
  [[ $1 == */* && $1 != /usr/* ]] && read -r -n 80 first <"$file" &&
    [[ $first =~ ^#!.*[/\ ](ba)?sh( |$) ]] && ! nemo_tune_is_tool "$file"
}

# Whether a shell script only stands for a program. It then runs as it is, as it does by its name
# alone, unless it starts a container that must be given the study's folder.
nemo_tune_is_tool() {
  command -p grep -q "^'''exec'" -- "$1" && return # Python, as pip and uv install it at long paths
  [[ $1 =~ $nemo_tune_tools || ${1##*/} =~ $nemo_tune_carriers ]] &&
    ! command -p grep -qE '(docker|podman|podman-hpc) run|enroot start|--container-' -- "$1"
}

# nemo_tune_copy_of FILE NAME: prints the path of its guarded copy. NAME is what it takes for $0.
nemo_tune_copy_of() {
  local index copy
  [[ $1 == "$nemo_tune_guards" || $1 == "$nemo_tune_folder"/copies/* ]] && echo "$1" && return
  [[ $1 == "$nemo_tune_files"/.run/* ]] && echo "$1" && return
  for index in "${!nemo_tune_originals[@]}"; do
    [ "$1" -ef "${nemo_tune_originals[index]}" ] && echo "$nemo_tune_folder/copies/$index.sh" && return
  done
  command -p mkdir -p "$nemo_tune_files/.run"
  copy=$(command -p mktemp "$nemo_tune_files/.run/XXXXXXXX.sh") || return
  nemo_tune_guard_file "$1" "$2" >"$copy" && command -p chmod +x "$copy" && echo "$copy"
}

nemo_tune_sourced() {
  set +euxv; trap - ERR
  local IFS=$' \t\n' mounts=
  if [ -p "$1" ]; then nemo_tune_copy_of "$1" "$1"
  elif nemo_tune_find_script "$1" 1; then nemo_tune_copy_of "$nemo_tune_found" "$1"
  else nemo_tune_set_up_file "$1"
  fi
}

nemo_tune_guard_file() {
  local text
  text=$(<"$1") text=${text//$'\r\n'/$'\n'} text=${text//BASH_SOURCE/nemo_tune_path}
  printf '#!/bin/bash\n. %q || exit; nemo_tune_path=%q; ' "$nemo_tune_guards" "$2"
  printf '[ "$BASH_SOURCE" != "$0" ] || nemo_tune_0=$nemo_tune_path\n'
  nemo_tune_code "$text"
}

# nemo_tune_code CODE...: prints code that was made as the script ran, guarded as rewriting.py would.
# A job has no parser for bash, so this goes word by word. It looks into $(...) only where that may
# redirect. Elsewhere in it, the functions at the end of this file stand guard.
nemo_tune_code() {
  set +euxv; trap - ERR
  local IFS=$' \t\n' LC_ALL=C
  local rest=$* done= word last= through= is_first=1 is_data= end= own=" $(compgen -bk) "
  local in_test= in_case= in_pattern=
  local brackets='\(([^()]|\(([^()]|\([^()]*\))*\))*\)' # nested up to three deep
  local expansion='`[^`]*`|[$][{][^{}]*[}]|[$]'$brackets
  local quoted="\\\\.|'[^']*'|\"(\\\\.|$expansion|[^\"\\\\])*\"|$expansion"
  local pattern=$'^(#[^\n]*|\\[\\[[^]]*\\]\\]|[[:space:]]|&?>[>|&]?|<<<?|<&'"|\\($brackets\\)"
  pattern+="|($quoted|[^[:space:];&|<>()'\"\\\\])+|.)"
  while [[ $rest =~ $pattern ]]; do
    word=${BASH_REMATCH[0]} rest=${rest:${#word}}
    [[ $word == *\'* ]] || { word=${word//'${0}'/'$0'}; word=${word//'$0'/'${nemo_tune_0}'}; }
    [[ $word != *'>'* ]] || nemo_tune_guard_substitutions
    if [[ $in_test || $in_pattern ]]; then # neither [[ ... ]] nor a case's pattern has commands
      [[ $word == ']]' || $word == '#'*' ]]'* ]] && in_test= is_first=
      [[ $word == ')' || $word == esac ]] && in_pattern= is_first=1
      done+=$word last=$word
      continue
    fi
    [[ $is_first && $word == '[[' ]] && in_test=1
    [[ $is_first && $word == case ]] && in_case=1
    [[ ($in_case && $word == in) || $last$word == ';'[\;\&] ]] && in_case= in_pattern=1
    case $word in
      [$' \t#']* | \\$'\n') done+=$word; continue ;;
      '<<') [[ $rest =~ ^-?\ *[\"\'\\]?([[:alnum:]_]+) ]] && end=${BASH_REMATCH[1]} ;;
      '(') [[ $last == *= ]] && is_data=1; is_first=1 through= ;;
      ')') is_data= is_first=1 ;;
      $'\n') while [[ $end && $rest == *$'\n'* ]]; do # a here-document stays as it is
          last=${rest%%$'\n'*} rest=${rest#*$'\n'} word+=$last$'\n'
          [[ ${last//$'\t'/} != "$end" ]] || end=
        done
        is_first=1 through= ;;
      [';&|{'] | do) is_first=1 through= ;;
      ! | if | then | elif | else | while | until) # keywords only where a command may start
        [[ $last == *'))' || $last == *']]' ]] && is_first=1 ;;
      '>&') through=joined ;;
      '>'* | '&>'*) through=written ;;
      *) [[ $is_first && $word == \\[a-z]* ]] && word=${word#?} # as in conda's \local
        if [[ $through && ! ($through == joined && $word =~ ^[0-9-]+$) ]]; then
          word="\"\$(nemo_tune_$through $word)\"" through=
        elif [[ -z $is_first || $is_data || $through ]]; then through=
        elif [[ $word =~ ^[[:alnum:]_]+(\[.*\])?\+?= ]]; then done+=$word last=$word; continue
        elif [[ $word == source || $word == . ]]; then through=sourced
        elif [[ $word == trap && $rest =~ ^\ +[\"\'] ]]; then through=code
        elif [[ $word == [[\(\<0-9]* || $rest =~ ^\ *\( ]]; then : # no command's name
        elif [[ $own != *[[:space:]]"$word"[[:space:]]* || $word =~ ^(eval|cd|kill|command)$ ]] ||
          [[ $word == exec && $rest =~ ^\ +[^0-9\<\>\&\ ] ]]; then word="nemo_tune_run $word"
        fi
        is_first= ;;
    esac
    done+=$word last=$word
  done
  nemo_tune_require_entry "${done//nemo_tune_run /}"
  printf '%s\n' "$done"
}

# Guards the code that nemo_tune_code's word substitutes, as far as its first single quote.
nemo_tune_guard_substitutions() {
  local next="^(([^#'\\\\\$\`]|[$][^('])*)(\`[^\`]*\`|[$]$brackets)" rest=$word code
  word=
  while [[ $rest =~ $next ]]; do
    word+=${BASH_REMATCH[1]} code=${BASH_REMATCH[3]} rest=${rest:${#BASH_REMATCH[0]}}
    case $code in
      '$(('* | *'<<'*) word+=$code ;; # a sum, or a here-document, whose last line must stay
      '$('*) word+="\$($(nemo_tune_code "${code:2:-1}"))" ;;
      *) word+="\`$(nemo_tune_code "${code:1:-1}")\`" ;;
    esac
  done
  word+=$rest
}

# Shadows

# nemo_tune_written PATH: prints where to write in its place. A small file's shadow starts as a copy.
nemo_tune_written() {
  set +euxv; trap - ERR
  local IFS=/ path=${1//.py.nemo-tune/.py} real= part
  if [[ $1 != /dev/shm/* && $1 =~ ^(/dev/|/proc/|$) ]]; then echo "$1"; return; fi
  path=$(command -p realpath -m -- "$path") || return
  for part in 1 2 3 4; do # a shadow may be a link to something real
    [[ $path == "$nemo_tune_files"/* ]] && break
    real=$path path=$(command -p realpath -m -- "$nemo_tune_files$path")
  done
  [[ $path == "$nemo_tune_files"/* ]] || { echo /dev/null; return; }
  command -p mkdir -p "${path%/*}" "$nemo_tune_files/.names"
  ! nemo_tune_is_removed "$path" || command -p chmod -t "$path"
  nemo_tune_note_names "$1/${real##*/}"
  if [[ ! -e $path && -f $real ]] && nemo_tune_is_small "$real"; then
    command -p cp -- "$real" "$path" && command -p chmod u+w "$path"
  fi
  echo "$path"
}

# After >&, which takes a descriptor or a file.
nemo_tune_joined() { if [[ $1 =~ ^[0-9-]+$ ]]; then echo "$1"; else nemo_tune_written "$1"; fi; }

# A file that the script has removed has an empty shadow with the sticky bit.
nemo_tune_is_removed() { [[ -f $1 && -k $1 ]]; }

nemo_tune_is_small() { [[ -f $1 && $(command -p stat -L -c %s -- "$1") -lt 1000000 ]]; }

# So that most words are known to have no shadow without starting a process.
nemo_tune_note_names() {
  local part parts
  IFS=/ read -r -a parts <<<"$1"
  for part in "${parts[@]}"; do
    [[ $part == "" || $part == . || $part == .. ]] || : >>"$nemo_tune_files/.names/$part"
  done
}

# Sets nemo_tune_found to the shadow that stands for this path, if there is one.
nemo_tune_find_shadow() {
  local path=${1%/} shadow
  local folder=${path%/*}
  [[ -f $nemo_tune_files/.names/${path##*/} || -f $nemo_tune_files/.names/${folder##*/} ]] || return
  shadow=$nemo_tune_files$(command -p realpath -m -- "$path" 2>/dev/null)
  [[ -f $shadow || (-e $shadow && ! -e $path) ]] && nemo_tune_found=$shadow
}

# Sets nemo_tune_found to the word, with a shadow for each path in it, as in --bind=a:/b,c.
nemo_tune_translate() {
  local rest=$1 done= piece
  while [[ -d $nemo_tune_files/.names && $rest =~ ^([^=:,]+|.) ]]; do
    piece=${BASH_REMATCH[0]} rest=${rest:${#piece}}
    nemo_tune_find_shadow "$piece" && piece=$nemo_tune_found
    done+=$piece
  done
  nemo_tune_found=$done$rest
}

nemo_tune_seen() {
  set +euxv; trap - ERR
  local path=${1//.py.nemo-tune/.py}
  nemo_tune_find_shadow "$path" && path=$nemo_tune_found
  nemo_tune_is_removed "$path" && path+=.removed
  nemo_tune_read "$path"
  echo "$path"
}

# A command that writes, moves or removes does so to shadows. Runs in a subshell.
nemo_tune_change() (
  set +euxv; trap - ERR
  IFS=$' \t\n' name=${1##*/} options=() paths=()
  shift
  case $name in
    sbatch | scontrol) "nemo_tune_$name" "$@"; exit ;;
    kill) [ "$1" != -0 ] || builtin kill "$@"; exit ;;
  esac
  for word in "${@//.py.nemo-tune/.py}"; do
    if [[ $word == -* ]]; then options+=("$word"); else paths+=("$word"); fi
  done
  case $name in
    rm | unlink) for path in "${paths[@]:0:8}"; do # what is appended next starts from nothing
        [[ -f $(nemo_tune_seen "$path") && ! -L $path ]] || continue
        path=$(nemo_tune_written "$path")
        [ -f "$path" ] && : >|"$path" && command -p chmod +t "$path"
      done ;;
    mktemp) path=$(command -p mktemp -u "$@") || exit
      [[ ${path%/*} -ef ${TMPDIR:-/tmp} ]] && { command -p mktemp "$@"; exit; }
      if [[ " ${options[*]}" =~ \ (-[a-z]*d|--directory) ]]; then nemo_tune_mkdir "$path"
      else : >>"$(nemo_tune_written "$path")"
      fi
      echo "$path" ;;
    mkdir) for path in "${paths[@]}"; do nemo_tune_mkdir "$path"; done ;;
    touch) for path in "${paths[@]}"; do : >>"$(nemo_tune_written "$path")"; done ;;
    truncate) : >"$(nemo_tune_written "${paths[@]: -1}")" ;;
    chmod) for path in "${paths[@]:1}"; do
        ! nemo_tune_find_shadow "$path" || command -p chmod u+x "$(nemo_tune_written "$path")"
      done ;;
    tee | sed) words=()
      for word; do
        [[ $word != -* && ($name == tee || -f $(nemo_tune_seen "$word")) ]] &&
          word=$(nemo_tune_written "$word")
        words+=("$word")
      done
      command -p "$name" "${words[@]}"; exit ;;
    *) [[ " ${options[*]}" =~ \ (-[a-zA-Z]*t|--target) && $name != rsync ]] ||
      nemo_tune_copy "${paths[@]}" ;;
  esac
  exit 0
)

# A new folder in a node's own temporary space is a real one: sockets and kernel caches go there.
nemo_tune_mkdir() {
  local parent
  [ -d "$1" ] && return
  parent=$(command -p realpath -m -- "$1")
  while [[ $parent && ! -d $parent ]]; do parent=${parent%/*}; done
  [[ -k $parent || $parent == "${SLURM_TMPDIR:-none}"* ]] || set -- "$(nemo_tune_written "$1")"
  command -p mkdir -p -- "$1"
}

# cp, mv, ln and rsync: the source stays. Only a small file is copied, and all else is linked.
nemo_tune_copy() {
  local source to destination=${*: -1}
  [ $# -gt 1 ] || return 0
  for source in "${@:1:$# - 1}"; do
    to=$destination
    if [[ $source != */ && ($to == */ || -d $(nemo_tune_seen "$to")) ]]; then to+=/${source##*/}; fi
    source=$(command -p realpath -m -- "$(nemo_tune_seen "$source")") to=$(nemo_tune_written "$to")
    if nemo_tune_is_small "$source"; then command -p cat -- "$source" >"$to"
    elif [[ -e $source && $to == "$nemo_tune_files"/* ]]; then
      command -p rmdir -- "$to" 2>/dev/null
      command -p ln -sfT -- "$source" "$to" 2>/dev/null
    fi
  done
}

# Slurm

# Some scripts ask Slurm for their own path.
nemo_tune_scontrol() {
  [[ $1 == show || ($1 == -* && $2 == show) ]] || { nemo_tune_skip scontrol; return; }
  local line lines
  lines=$(command scontrol "$@") || return
  while IFS= read -r line; do
    [[ $line =~ ^(.*\ Command=)[^\ ]*(.*) ]] &&
      line=${BASH_REMATCH[1]}${nemo_tune_originals[0]}${BASH_REMATCH[2]}
    echo "$line"
  done <<<"$lines"
}

# Nothing is queued. Where the script is one for the login node, the call that is its way to the
# training runs that job here and now, in the trial's own allocation.
nemo_tune_sbatch() {
  local options=() said="Submitted batch job" file=$nemo_tune_files/.job word calls
  local switches='^(-[HkOQsvW]|--(parsable|exclusive|(no-)?requeue|wait|hold|quiet|verbose|no-kill'
  switches+='|overcommit|oversubscribe|contiguous|spread-job|get-user-env|use-min-nodes))$'
  while [[ $1 == -* ]]; do
    if [[ $1 == *=* || $1 =~ $switches || $1 == -[!-]?* ]]; then options+=("$1"); shift
    elif [[ $1 == --* ]]; then options+=("$1=$2"); shift 2 || break
    else options+=("$1$2"); shift 2 || break
    fi
  done
  [[ " ${options[*]} " == *" --parsable "* ]] && said=
  echo $said "${NEMO_TUNE_LOGIN:-${SLURM_JOB_ID:-0}}"
  [ -n "$NEMO_TUNE_LOGIN" ] || { nemo_tune_skip sbatch; return; }
  echo >>"$nemo_tune_folder/calls"
  mapfile calls <"$nemo_tune_folder/calls"
  [[ $nemo_tune_way == any || $nemo_tune_way == "${#calls[@]}" ]] || return 0

  command -p mkdir -p "$nemo_tune_files"
  if [[ $# == 0 && ${options[*]} != *--wrap=* ]]; then command -p cat >"$file"; fi
  [ $# = 0 ] || file=$(nemo_tune_seen "$1")
  [[ $file == /* ]] || file=$PWD/$file
  export SLURM_JOB_ID=$NEMO_TUNE_LOGIN SLURM_JOBID=$NEMO_TUNE_LOGIN SLURM_SUBMIT_DIR=$PWD
  for word in "${options[@]}"; do
    case $word in
      --wrap=*) echo "${word#*=}" >"$file" ;;
      --chdir=* | -D*) word=${word#--chdir=}; cd "${word#-D}" || return ;;
      --export=*) word=${word#*=}
        for word in ${word//,/ }; do [[ $word != *=* ]] || export "${word?}"; done ;;
    esac
  done
  nemo_tune_submitted "$file" "${options[@]}"
  file=$(nemo_tune_copy_of "$file" "${1:-slurm_script}") || return
  NEMO_TUNE_LOGIN= nemo_tune_logged "$BASH" "$file" "${@:2}" </dev/null
}

# A walk has its own.
nemo_tune_set_up_file() { echo "$1"; }
nemo_tune_waits() { :; }
nemo_tune_submitted() { :; }
nemo_tune_read() { :; }

# The real run's markers, such as a file that says that it runs, would turn a trial away.
if [[ ${nemo_tune_markers+set} && ! -d $nemo_tune_files/.names ]]; then
  nemo_tune_change rm "${nemo_tune_markers[@]}"
fi

# For code that went through nemo_tune_code, and for the site's set-up.
for nemo_tune_name in rm unlink rmdir mv cp ln rsync mkdir touch tee truncate chmod sed find xargs \
  cat dd shred pkill killall sbatch scancel scontrol srun mpirun torchrun bash sh apptainer \
  singularity python python3; do
  eval "$nemo_tune_name() { nemo_tune_run command $nemo_tune_name \"\$@\"; }"
done
if [[ ! -o posix ]]; then
  for nemo_tune_name in {/usr,}/bin/{rm,mv,cp,ln,find,tee,sbatch,scancel,scontrol}; do
    eval "$nemo_tune_name() { nemo_tune_run command $nemo_tune_name \"\$@\"; }"
  done
fi
