//! Picks one of a repository's GGUF files by a tag, such as the `Q4_K_M` in `owner/name:Q4_K_M`.

use crate::{files, gguf};

/// A file whose name has one of these words goes beside a model, and is not one itself.
const COMPANION_WORDS: [&str; 6] = ["mmproj", "imatrix", "mtp-", "eagle3-", "dflash-", "dspark-"];

/// The files that hold a model, or the first part of one.
pub(super) fn model_files(names: &[String]) -> impl Iterator<Item = &String> {
    names.iter().filter(|&path| {
        let file_name = path.rsplit('/').next().unwrap_or(path);
        let is_companion = COMPANION_WORDS.iter().any(|word| file_name.contains(word));
        files::is_gguf(path) && !is_companion && gguf::part_names(path)[0] == *path
    })
}

/// As llama.cpp does, takes the first model whose path has the tag before a dot or a dash, in any
/// case. But a whole word wins over the end of one, so that `F16` does not pick `BF16`.
pub(super) fn pick<'a>(names: &'a [String], tag: &str) -> Option<&'a String> {
    let tag = tag.to_lowercase();
    let mut first_partial_match = None;
    for name in model_files(names) {
        let lowercase = name.to_lowercase();
        for (start, _) in lowercase.match_indices(&tag) {
            if !lowercase[start + tag.len()..].starts_with(['.', '-']) {
                continue;
            }
            if !lowercase[..start].ends_with(char::is_alphanumeric) {
                return Some(name);
            }
            first_partial_match.get_or_insert(name);
        }
    }
    first_partial_match
}

/// A tag for each model.
pub(super) fn tags(names: &[String]) -> Vec<&str> {
    model_files(names)
        .map(|name| shortest_tag(names, name))
        .collect()
}

/// The shortest ending of a model's name that picks it, or else the whole name.
fn shortest_tag<'a>(names: &[String], name: &'a String) -> &'a str {
    let suffix_length = if gguf::part_names(name).len() > 1 {
        "-00001-of-00002.gguf".len()
    } else {
        ".gguf".len()
    };
    let stem = &name[..name.len() - suffix_length];
    let separators = stem.rmatch_indices(['-', '.']);
    let endings = separators.map(|(index, _)| &stem[index + 1..]);
    for tag in endings.chain([stem]) {
        if !tag.contains('/') && pick(names, tag) == Some(name) {
            return tag;
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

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
        let expected_tags = ["BF16", "F16", "Q4_K_M", "Q4_K_S", "UD-Q4_K_M"];
        assert_eq!(tags(&names), expected_tags);
        assert_eq!(pick(&names, "q4_k_m").unwrap(), "M-Q4_K_M.gguf");
        assert_eq!(pick(&names, "Q4_K"), None);
        assert_eq!(pick(&names, "F32"), None);
    }
}
