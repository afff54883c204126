# Writes the summary of all the stages that have run: the steps, the differences and the aims.

# figure REPORT PATTERN: the figure whose row in `furcate report csv` ends with PATTERN and its values.
figure() {
  "$furcate" report csv "$out/$1" 2>/dev/null | tr -d '\r' |
    awk -F, -v row="$2,[^,]*,[^,]*,[^,]*,[^,]*$" '$0 ~ row { print $(NF - 3); exit }'
}

# field REPORT NAME: the first number of that name in the report.
field() {
  sed -n "s/.*\"$2\": *\([0-9][0-9.e+-]*\).*/\1/p" "$out/$1" 2>/dev/null | head -1
}

torch_figure() {
  sed -n "s/^$1: \([0-9.]*\) .*/\1/p" "$out/torch/race.out" 2>/dev/null
}

# calculate FORMAT EXPRESSION A [B]: nothing, if a measurement is missing.
calculate() {
  if [ -n "$3" ] && [ -n "${4-1}" ]; then
    awk -v a="$3" -v b="${4-1}" "BEGIN { printf \"$1\", ($2) }"
  fi
}

# The operations of one token in a prompt of that length: its matmuls, and causal attention.
token_operations() {
  local hidden layers heads kv_heads head_size width vocabulary
  read -r hidden layers heads kv_heads head_size width vocabulary <<<"$dimensions"
  local weights=$((hidden * (2 * (heads + kv_heads) * head_size + 3 * width)))
  echo $((2 * layers * (weights + heads * head_size * $1)))
}

# row WORK FURCATE TORCH AIM
row() {
  printf '%-42s %10s %10s  %s\n' "$1" "${2:--}" "${3:--}" "${4-}"
}

summarise_questions() {
  local -A aims=([1]=20 [32]=55 [256]=300)
  local count ms
  for count in ${questions//,/ }; do
    ms=$(figure questions/native.json ",4,$count,native,all ms")
    row "questions: $count, ms" "$(calculate %.1f a "$ms")" "$(torch_figure "questions $count")" \
      "${aims[$count]-}"
  done
}

# summarise_prefill TOKENS RATE
summarise_prefill() {
  local gflops
  gflops=$(calculate %f 'a * b / 1e9' "$2" "$(token_operations "$1")")
  row "prefill of $1, tokens/s" "$(calculate %.0f a "$2")" "$(torch_figure "prefill $1")"
  row "  TFLOP/s" "$(calculate %.1f 'a / 1000' "$gflops")" "" "495, half of the H100 SXM's 989"
  row "  % of the measured peak" \
    "$(calculate %.0f '100 * a / b' "$gflops" "$(field kernels/report.json multiply_add_gflops)")"
}

summarise_decode() {
  local bf16 q4 gb_per_s
  bf16=$(figure decode/bf16.json ",one stream,furcate,tokens/s")
  q4=$(figure decode/q4.json ",one stream,furcate,tokens/s")
  gb_per_s=$(calculate %f 'a * b / 1000' "$bf16" "$(field decode/bf16.json weights_mb)")
  row "one stream, tokens/s" "$(calculate %.1f a "$bf16")" "$(torch_figure "one stream")"
  row "  GB/s" "$(calculate %.0f a "$gb_per_s")" "" "2010, 60% of the H100 SXM's 3350"
  row "  % of the measured bandwidth" \
    "$(calculate %.0f '100 * a / b' "$gb_per_s" "$(field kernels/report.json memory_gb_per_s)")"
  row "one stream with 4-bit weights, tokens/s" "$(calculate %.1f a "$q4")"
  row "  times bf16" "$(calculate %.2f 'a / b' "$q4" "$bf16")" "" 2
}

summarise() {
  local name file short_ms
  echo "Steps"
  for name in "${STAGES[@]}"; do
    cat "$out/$name/steps.txt" 2>/dev/null
  done

  printf '\nLog-probabilities\n'
  for file in "$out"/*/*-{near-cpu,same-bits}.out; do
    if [ -s "$file" ]; then
      name=${file#"$out"/}
      printf '%-32s %s\n' "${name%.out}" "$(cat "$file")"
    fi
  done

  echo
  row "random:$dense" furcate torch "aim on an H100"
  summarise_questions
  short_ms=$(figure prefill/short.json ",native,text ms")
  summarise_prefill "$short_prompt" "$(calculate %f '1000 * a / b' "$short_prompt" "$short_ms")"
  summarise_prefill "$long_prompt" "$(figure prefill/long.json ",prompt of $long_prompt,furcate,tokens/s")"
  summarise_decode
}
