//! What to tell a user who has named no model.

use furcate_engine::{available_memory, cached_model_names};

/// The share of the free memory that weights should take at most. States need the rest.
const SHARE_FOR_WEIGHTS: f64 = 0.7;
/// The forms of weights from the most exact on, each with the share of the download that it takes.
const FORMS: [(&str, f64); 3] = [
    ("", 1.0),
    (" --quantize q8", 0.52),
    (" --quantize q4", 0.33),
];
const NAMES_SHOWN: usize = 3;

pub struct KnownModel {
    pub name: &'static str,
    /// The size of its download.
    gigabytes: f64,
    purpose: &'static str,
}

/// From the smallest to the largest.
#[rustfmt::skip]
pub static WELL_KNOWN: [KnownModel; 6] = [
    KnownModel { name: "HuggingFaceTB/SmolLM2-360M-Instruct", gigabytes: 0.7, purpose: "quick to try, and often wrong" },
    KnownModel { name: "Qwen/Qwen3-0.6B", gigabytes: 1.5, purpose: "the smallest Qwen3" },
    KnownModel { name: "Qwen/Qwen3.5-0.8B", gigabytes: 1.7, purpose: "small, and reads images" },
    KnownModel { name: "Qwen/Qwen3-4B", gigabytes: 8.0, purpose: "good enough for real work" },
    KnownModel { name: "Qwen/Qwen3-8B", gigabytes: 16.4, purpose: "better, and half as fast" },
    KnownModel { name: "Qwen/Qwen3-30B-A3B", gigabytes: 61.1, purpose: "large, but as fast as a small one" },
];

pub fn no_model_message() -> String {
    let downloaded = cached_model_names().unwrap_or_default();
    message(&downloaded, available_memory())
}

fn message(downloaded: &[String], free_bytes: Option<usize>) -> String {
    let mut lines = vec!["name a model with --model or FURCATE_MODEL".to_owned()];
    if !downloaded.is_empty() {
        lines.push("\nThese are downloaded (`furcate models` lists all):".to_owned());
        lines.extend(
            downloaded
                .iter()
                .take(NAMES_SHOWN)
                .map(|name| format!("  --model {name}")),
        );
    }
    let free_gigabytes = free_bytes.map(|bytes| bytes as f64 / 1e9);
    lines.push(match free_gigabytes {
        Some(free) => format!("\nThese fit in the {free:.0} GB of memory that are free:"),
        None => "\nThese are small:".to_owned(),
    });
    let room = free_gigabytes.map_or(2.0, |free| SHARE_FOR_WEIGHTS * free);
    let [smallest, others @ ..] = &WELL_KNOWN;
    let form_that_fits = |model: &'static KnownModel| {
        let (quantize, _) = FORMS
            .iter()
            .find(|(_, share)| share * model.gigabytes <= room)?;
        Some((model, *quantize))
    };
    let fitting = Vec::from_iter(others.iter().filter_map(form_that_fits));
    let largest = &fitting[fitting.len().saturating_sub(NAMES_SHOWN)..];
    for (model, quantize) in [(smallest, "")].iter().chain(largest) {
        let flags = format!("--model {}{quantize}", model.name);
        let is_downloaded = downloaded.iter().any(|name| name == model.name);
        let place = if is_downloaded {
            "downloaded"
        } else {
            "to download"
        };
        lines.push(format!(
            "  {flags:<45} {:>4.1} GB {place}; {}",
            model.gigabytes, model.purpose
        ));
    }
    lines.join("\n")
}

#[test]
fn the_suggestions_follow_the_free_memory() {
    let downloaded = ["Qwen/Qwen3-0.6B".to_owned()];
    let messages = [
        message(&[], Some(5_000_000_000)),
        message(&downloaded, Some(32_000_000_000)),
    ];
    insta::assert_snapshot!(messages.join("\n\n"));
}
