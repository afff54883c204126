//! Takes out of a report what changes from run to run, so that the rest can be a snapshot.
//!
//! Fields are recognised by their names, in lower case, so this works for any kind of report.

use serde_json::Value;

const PLACEHOLDER: &str = "[varies]";
/// How the names of times and rates end.
const TIMING_SUFFIXES: [&str; 9] = [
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
/// Other fields that depend on timing, the machine or the version.
const VARYING_NAMES: [&str; 11] = [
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
/// These vary only under the adaptive policy, which drafts according to measured times.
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

pub(crate) fn redact(report: &mut Value) {
    redact_under(report, None);
}

/// `policy` is that of the nearest object around `value` that names one.
fn redact_under(value: &mut Value, policy: Option<&Value>) {
    match value {
        Value::Array(items) => {
            for item in items {
                redact_under(item, policy);
            }
        }
        Value::Object(members) => {
            let policy = members.get("policy").or(policy).cloned();
            let is_adaptive = policy.as_ref().is_some_and(|policy| policy == "adaptive");
            members.retain(|name, _| !DROPPED.contains(&name.as_str()));
            for (name, member) in members {
                let name = name.to_lowercase();
                let is_adaptive_counter = is_adaptive && DRAFT_COUNTERS.contains(&name.as_str());
                if always_varies(&name, member) || is_adaptive_counter {
                    *member = PLACEHOLDER.into();
                } else {
                    redact_under(member, policy.as_ref());
                }
            }
        }
        _ => {}
    }
}

fn always_varies(name: &str, value: &Value) -> bool {
    let is_timing = TIMING_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
    let is_memory = name.contains("peak") || name.contains("memory");
    // In a report of latency, `gpu` is a list of rows.
    let is_gpu_name = name == "gpu" && !value.is_array();
    is_timing || is_memory || is_gpu_name || VARYING_NAMES.contains(&name)
}
