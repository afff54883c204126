# What each stage does. The models have random weights, which are the same on every device.

# A sanitizer can leave the GPU in a bad state, so those come last.
STAGES=(machine check dense hybrid experts questions prefill decode kernels torch vulkan memcheck racecheck)

# The most that any log-probability may differ from the CPU's in f32.
F32_TOLERANCE=0.002
# In bf16, transformers itself errs by up to 0.16 on a real model. A broken kernel errs by far more.
TENSOR_CORE_TOLERANCE=0.2

# `dimensions` are the dense model's: hidden size, layers, query heads, KV heads, head size, MLP width
# and vocabulary. Between them, the lengths of the contexts choose every tile.
use_real_sizes() {
  dense=qwen3-4b hybrid=qwen3.5-4b experts=qwen3-30b-a3b
  dimensions="2560 36 32 8 128 9728 151936"
  contexts="1 9 33 130 1100"
  text_tokens=256 questions=1,32,256 short_prompt=512 long_prompt=32000 samples=3
  torch_device=
}

use_tiny_sizes() {
  dense=tiny-qwen3 hybrid=tiny-qwen3.5 experts=tiny-qwen3-moe
  dimensions="160 2 4 1 128 200 1024"
  contexts="1 9 33"
  text_tokens=8 questions=1,2 short_prompt=16 long_prompt=40 samples=1
  torch_device=cpu
}

# Prints the path of one of the toolkit's programs.
toolkit_program() {
  PATH=$PATH:${CUDA_PATH:-/usr/local/cuda}/bin command -v "$1"
}

stage_machine() {
  step version "$furcate" --version
  step devices "$furcate" devices
  step start "$furcate" generate --model random:tiny-qwen3 --device "$device" --prompt a --max-tokens 1
  step host sh -c 'uname -a; cat /etc/os-release; ldd --version; lscpu; head -3 /proc/meminfo'
  local program
  if program=$(toolkit_program nvidia-smi); then
    step nvidia-smi "$program" --query
  fi
  if program=$(toolkit_program nvcc); then
    step nvcc "$program" --version
  fi
}

stage_check() {
  step check "$furcate" devices --check "$device"
}

# A random model's tokens are bytes, so each context has as many tokens as characters.
write_records() {
  local length text
  for length in $contexts; do
    text=$(seq -s ' ' "$length" $((2 * length)) | head -c "$length")
    echo "{\"context\": \"$text\", \"choices\": [\"a\", \" is lit\", \" is not\"]}"
  done >"$folder/records.jsonl"
}

# compare_with_cpu NAME SHAPE FLAGS...
compare_with_cpu() {
  local name=$1 shape=$2
  shift 2
  local score=("$furcate" score "$folder/records.jsonl" --json --model "random:$shape" "$@")
  local scores=$folder/$name
  write_records
  step "$name-gpu" "${score[@]}" --device "$device"
  step "$name-cpu" "${score[@]}" --device cpu --precision f32
  step "$name-gpu-near-cpu" awk -v tolerance="$TENSOR_CORE_TOLERANCE" -f "$kit/compare.awk" \
    "$scores-cpu.out" "$scores-gpu.out"
  # One sequence at a time and in short passes, which must change no bit.
  step "$name-serial" "${score[@]}" --device "$device" --strategy serial --chunk-tokens 100
  step "$name-serial-same-bits" awk -v tolerance=0 -f "$kit/compare.awk" \
    "$scores-gpu.out" "$scores-serial.out"
  step "$name-f32" "${score[@]}" --device "$device" --precision f32
  step "$name-f32-near-cpu" awk -v tolerance="$F32_TOLERANCE" -f "$kit/compare.awk" \
    "$scores-cpu.out" "$scores-f32.out"
}

stage_dense() {
  compare_with_cpu bf16 "$dense"
  compare_with_cpu q4 "$dense" --quantize q4
}

stage_hybrid() {
  compare_with_cpu bf16 "$hybrid"
  compare_with_cpu q4 "$hybrid" --quantize q4
}

stage_experts() {
  compare_with_cpu q4 "$experts" --quantize q4
}

# bench NAME BENCHMARK FLAGS...: the report goes to NAME.json.
bench() {
  local name=$1
  shift
  step "$name" "$furcate" bench "$@" --model "random:$dense" --device "$device" \
    --samples "$samples" --out "$folder/$name.json"
}

stage_questions() {
  bench native native --text-tokens "$text_tokens" --options 4 --questions "$questions"
}

stage_prefill() {
  # This one times its text in one piece, which `peers` does not.
  bench short native --text-tokens "$short_prompt" --options 4 --questions 1
  bench long peers --workloads context --context "$long_prompt"
}

stage_decode() {
  bench bf16 peers --workloads one-stream,eight-streams,width-4
  bench q4 peers --workloads one-stream,eight-streams,width-4 --quantize q4
}

stage_kernels() {
  step report "$furcate" devices --check "$device" --shapes "$dense" --report "$folder/report.json"
}

stage_torch() {
  local torch_device=${torch_device:-${device/wgpu/cuda}}
  if ! timeout 60 "$python" -c "import torch; torch.ones(1, device='$torch_device')" 2>/dev/null; then
    skip "$python has no torch for $torch_device"
    return
  fi
  step race "$python" "$kit/time_torch.py" --device "$torch_device" --dimensions $dimensions \
    --text-tokens "$text_tokens" --questions ${questions//,/ } --prompts "$short_prompt" "$long_prompt" \
    --samples "$samples"
}

stage_vulkan() {
  if [ "$device" = wgpu ]; then
    skip "the other stages use it"
  elif timeout 60 "$furcate" devices | grep '^wgpu' | grep -qv 'no: \|software'; then
    step check "$furcate" devices --check wgpu
  else
    skip "Vulkan has no GPU"
  fi
}

# Sets `sanitizer` to its command, or skips the stage.
find_sanitizer() {
  local program
  if [[ $device == cuda* ]] && program=$(toolkit_program compute-sanitizer); then
    sanitizer=("$program" --error-exitcode 1 --print-limit 20)
  else
    skip "it needs CUDA and compute-sanitizer"
    return 1
  fi
}

stage_memcheck() {
  find_sanitizer || return
  step memcheck "${sanitizer[@]}" --tool memcheck "$furcate" devices --check "$device"
}

stage_racecheck() {
  find_sanitizer || return
  contexts="1 33 130" write_records
  local tool shape
  for shape in tiny-qwen3 tiny-qwen3.5-moe; do
    for tool in racecheck synccheck; do
      step "$tool-$shape" "${sanitizer[@]}" --tool "$tool" \
        "$furcate" score "$folder/records.jsonl" --json --model "random:$shape" --device "$device"
    done
  done
}
