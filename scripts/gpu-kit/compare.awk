# Compares the log-probabilities of the tokens in two outputs of `furcate score --json`.
# Usage: awk -v tolerance=0.01 -f compare.awk EXPECTED ACTUAL

{
    side = FILENAME == ARGV[1] ? "expected" : "actual"
    if (!match($0, /"token_logprobs":\[[-+0-9.e,\[\]]*\]\]/)) {
        failed_records++
        next
    }
    numbers = substr($0, RSTART, RLENGTH)
    sub(/^[^:]*:/, "", numbers)
    gsub(/[\[\]]/, "", numbers)
    found = split(numbers, parts, ",")
    for (i = 1; i <= found; i++) {
        values[side, ++count[side]] = parts[i]
    }
}

END {
    if (failed_records > 0 || count["expected"] == 0 || count["expected"] != count["actual"]) {
        print "a record failed, or is missing"
        exit 1
    }
    for (i = 1; i <= count["expected"]; i++) {
        difference = values["expected", i] - values["actual", i]
        if (difference < 0) {
            difference = -difference
        }
        if (difference > largest) {
            largest = difference
        }
        sum += difference
    }
    printf "mean difference %.2g, largest %.2g, allowed %g\n", sum / count["expected"], largest, tolerance
    exit (largest > tolerance + 0)
}
