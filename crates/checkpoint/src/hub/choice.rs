//! Picks among a repository's GGUF files.

use crate::{files, gguf};

/// What the names of files that go beside a model hold.
const COMPANIONS: [&str; 6] = ["mmproj", "imatrix", "mtp-", "eagle3-", "dflash-", "dspark-"];

/// The files that hold a model, or its first part.
pub(super) fn models(names: &[String]) -> impl Iterator<Item = &String> {
    names.iter().filter(|&name| {
        let own = name.rsplit('/').next().unwrap_or(name);
        files::is_gguf(name)
            && !COMPANIONS.iter().any(|word| own.contains(word))
            && gguf::parts(name)[0] == *name
    })
}

/// As llama.cpp does: the first whose path has the tag before a dot or a dash, in any case. But a
/// whole word wins, so that `F16` is not `BF16`.
pub(super) fn pick<'a>(names: &'a [String], tag: &str) -> Option<&'a String> {
    let tag = tag.to_lowercase();
    let matches = models(names).filter_map(|name| {
        let lower = name.to_lowercase();
        let places = lower
            .match_indices(&tag)
            .filter(|(at, _)| lower[at + tag.len()..].starts_with(['.', '-']));
        let is_within_word = places
            .map(|(at, _)| lower[..at].ends_with(char::is_alphanumeric))
            .min()?;
        Some((is_within_word, name))
    });
    matches
        .min_by_key(|&(is_within_word, _)| is_within_word)
        .map(|(_, name)| name)
}

/// For each model, the shortest ending of its name that picks it.
pub(super) fn tags(names: &[String]) -> Vec<&str> {
    let tags = models(names).map(|name| {
        let suffix = if gguf::parts(name).len() > 1 {
            "-00001-of-00002.gguf"
        } else {
            ".gguf"
        };
        let stem = &name[..name.len() - suffix.len()];
        let mut endings = stem
            .rmatch_indices(['-', '.'])
            .map(|(at, _)| &stem[at + 1..])
            .chain([stem]);
        endings
            .find(|tag| !tag.contains('/') && pick(names, tag) == Some(name))
            .unwrap_or(name)
    });
    tags.collect()
}

#[test]
fn a_tag_picks_a_model_and_never_its_companion_or_a_later_part() {
    let names = [
        "BF16/M-BF16-00001-of-00002.gguf",
        "BF16/M-BF16-00002-of-00002.gguf",
        "M-F16.gguf",
        "M-Q4_K_M.gguf",
        "M-Q4_K_S.gguf",
        "M-UD-Q4_K_M.gguf",
        "README.md",
        "mmproj-F32.gguf",
    ]
    .map(str::to_owned);
    assert_eq!(
        tags(&names),
        ["BF16", "F16", "Q4_K_M", "Q4_K_S", "UD-Q4_K_M"]
    );
    assert_eq!(pick(&names, "q4_k_m"), Some(&names[3]));
    assert_eq!([pick(&names, "Q4_K"), pick(&names, "F32")], [None; 2]);
}
