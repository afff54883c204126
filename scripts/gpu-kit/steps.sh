# Runs the steps of a stage within its time, and records how each one ended.

# What `timeout` returns when it had to end a command, gently or by force.
TIMED_OUT=124
KILLED=137
failed_steps=0
running_step=
running_process=

begin_stage() {
  stage=$1
  folder=$out/$stage
  deadline=$((SECONDS + stage_seconds))
  rm -rf "$folder"
  mkdir "$folder"
}

# record NAME OUTCOME SECONDS
record() {
  printf '%-10s %-26s %4s s  %s\n' "$stage" "$1" "$3" "$2" | tee -a "$folder/steps.txt"
}

skip() {
  record - "skipped: $1" 0
}

# step NAME COMMAND...: its output goes to NAME.out in the stage's folder, and its errors to NAME.err.
step() {
  local name=$1 started=$SECONDS status=$TIMED_OUT
  shift
  if [ "$started" -lt "$deadline" ]; then
    echo "$*" >"$folder/$name.err"
    # In the background, so that an interruption is handled at once.
    timeout --kill-after=5 $((deadline - started)) "$@" >"$folder/$name.out" 2>>"$folder/$name.err" &
    running_step=$name running_process=$!
    wait "$running_process"
    status=$?
    running_step=
  fi
  local cause outcome
  cause=$(grep -m1 '^error' "$folder/$name.err" 2>/dev/null)
  outcome="FAILED with status $status${cause:+, $cause}"
  if [ "$status" = 0 ]; then
    outcome=ok
  elif [ "$SECONDS" -ge "$deadline" ] && [[ $status == "$TIMED_OUT" || $status == "$KILLED" ]]; then
    outcome="FAILED: the stage's time ran out"
  fi
  [ "$status" = 0 ] || failed_steps=$((failed_steps + 1))
  record "$name" "$outcome" $((SECONDS - started))
  return "$status"
}

interrupt_step() {
  if [ -n "$running_step" ]; then
    kill "$running_process"
    record "$running_step" "FAILED: interrupted" 0
  fi
}
