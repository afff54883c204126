use serde_json::Value;

/// How the names of times and rates end, in lower case.
const ENDINGS: [&str; 9] = [
    "_ms",
    "_s",
    "_tps",
    "seconds",
    "persecond",
    "speedup",
    "speedups",
    "ed_repeats",
    "al_repeats",
];
const NAMES: [&str; 11] = [
    "ratio",
    "versions",
    "machine",
    "hardware",
    "gpu_name",
    "threads",
    "measured_at",
    "furcate",
    "measurementhost",
    "mac_meta",
    "physical_gpu",
];
const DRAFT_COUNTERS: [&str; 6] = [
    "rounds",
    "draftedtokens",
    "accepteddrafttokens",
    "acceptancerate",
    "drafted_tokens",
    "accepted_tokens",
];

/// These vary too. They are left out, so that snapshots from before they existed still match.
const DROPPED: [&str; 3] = ["activation_precision", "key_values", "serial_shares"];

pub(crate) fn redact(value: &mut Value) {
    walk(value, false);
}

fn walk(value: &mut Value, adaptive: bool) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| walk(item, adaptive)),
        Value::Object(members) => {
            let adaptive = members
                .get("policy")
                .map_or(adaptive, |policy| policy == "adaptive");
            members.retain(|name, _| !DROPPED.contains(&name.as_str()));
            for (name, value) in members {
                let name = name.to_lowercase();
                let varies = ENDINGS.iter().any(|ending| name.ends_with(ending))
                    || NAMES.contains(&name.as_str())
                    || name.contains("peak")
                    || name.contains("memory")
                    || (name == "gpu" && !value.is_array())
                    || (adaptive && DRAFT_COUNTERS.contains(&name.as_str()));
                if varies {
                    *value = "[varies]".into()
                } else {
                    walk(value, adaptive)
                }
            }
        }
        _ => {}
    }
}
