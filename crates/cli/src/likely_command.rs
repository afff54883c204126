//! After a mistake in the arguments, guesses the command that was meant.

use std::path::Path;

use furcate_core::{Error, ErrorKind, Image};
use furcate_engine::cached_model_names;

use crate::suggestions::WELL_KNOWN;

/// How alike two names must be, from 0 to 1, for one to be taken for a slip.
const MIN_SIMILARITY: f64 = 0.8;
/// Ollama's families, each with what stands before and after the size on Hugging Face.
const OLLAMA_FAMILIES: [(&str, &str, &str); 9] = [
    ("qwen2", "Qwen/Qwen2-", "-Instruct"),
    ("qwen2.5", "Qwen/Qwen2.5-", "-Instruct"),
    ("qwen2.5-coder", "Qwen/Qwen2.5-Coder-", "-Instruct"),
    ("qwen3", "Qwen/Qwen3-", ""),
    ("qwen3-coder", "Qwen/Qwen3-Coder-", "-Instruct"),
    ("qwen3-embedding", "Qwen/Qwen3-Embedding-", ""),
    ("qwen3-vl", "Qwen/Qwen3-VL-", "-Instruct"),
    ("qwen3.5", "Qwen/Qwen3.5-", ""),
    ("smollm2", "HuggingFaceTB/SmolLM2-", "-Instruct"),
];
/// Ollama leaves out a mixture's active weights.
const MIXTURES: [(&str, &str); 6] = [
    ("30B", "30B-A3B"),
    ("35B", "35B-A3B"),
    ("122B", "122B-A10B"),
    ("235B", "235B-A22B"),
    ("397B", "397B-A17B"),
    ("480B", "480B-A35B"),
];

/// Our words for one of Ollama's commands. `arguments` are without the program's name.
pub fn for_other_programs_command(arguments: &[String]) -> Option<String> {
    let (command, rest) = arguments.split_first()?;
    let ours: &[&str] = match (command.as_str(), rest) {
        ("run", [model, message]) if !message.starts_with('-') && !model.starts_with('-') => {
            let model = likely_model(model).unwrap_or(model.clone());
            return command_line(["generate", "-m", &model, "--chat", message]);
        }
        ("run", _) => &["chat"],
        ("list" | "ls", _) => &["models"],
        ("rm", _) => &["models", "rm"],
        _ => return None,
    };
    let rest = Vec::from_iter(
        rest.iter()
            .map(|word| likely_model(word).unwrap_or(word.clone())),
    );
    command_line(ours.iter().copied().chain(rest.iter().map(String::as_str)))
}

/// The command with the argument that `error` is about put right.
pub fn after_error(arguments: &[String], error: &Error) -> Option<String> {
    let mut words = arguments.to_vec();
    let is_about_model = matches!(error.kind(), ErrorKind::Checkpoint | ErrorKind::Download);
    for index in 1..words.len() {
        let word = arguments[index].as_str();
        let value = word.strip_prefix("--model=").unwrap_or(word);
        let id = value.split([':', '@']).next().unwrap_or(value);
        if value.starts_with('-') || !error.message().contains(id) {
            continue;
        }
        let follows_flag = arguments[index - 1].starts_with('-');
        let path = Path::new(value);
        let is_text = !follows_flag && value.contains(' ') && !value.contains(['/', '\\']);
        match arguments[0].as_str() {
            "decide" if !follows_flag && is_image_file(path) => {
                words.insert(index, "--image".to_owned());
            }
            "decide" if !follows_flag && is_prose_file(path, error) => {
                words.remove(index);
                let command = command_line(words.iter().map(String::as_str))?;
                let file = shlex::try_quote(value).ok()?;
                return Some(format!("{command} --text=\"$(cat {file})\""));
            }
            _ if path.exists() => continue,
            "generate" if is_text => words.insert(index, "--chat".to_owned()),
            "decide" if is_text => words.insert(index, "--text".to_owned()),
            _ if is_about_model && let Some(model) = likely_model(value) => {
                words[index] = word.replace(value, &model);
            }
            _ => continue,
        }
        return command_line(words.iter().map(String::as_str));
    }
    None
}

fn is_image_file(path: &Path) -> bool {
    path.is_file() && Image::open(path).is_ok()
}

/// Spreadsheets save tables as `.txt` too, so such a file is read as a table first.
fn is_prose_file(path: &Path, error: &Error) -> bool {
    let extension = path.extension().unwrap_or_default();
    (extension == "txt" || extension == "md") && error.message().contains("there is no column")
}

fn command_line<'a>(words: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let words = shlex::try_join(words).ok()?;
    Some(format!("furcate {words}"))
}

/// Another name than `name`, which is likely what it stands for.
fn likely_model(name: &str) -> Option<String> {
    let address = name.trim_start_matches("https://");
    let on_hub = address
        .strip_prefix("hf.co/")
        .or(address.strip_prefix("huggingface.co/"));
    if let Some(path) = on_hub {
        // An address may go on after the owner and the name, as with /tree/main.
        return Some(Vec::from_iter(path.split('/').take(2)).join("/"));
    }
    from_ollama(name).or_else(|| nearest_known(name))
}

fn from_ollama(name: &str) -> Option<String> {
    let name = name.trim_end_matches(':');
    let (family, tag) = name.split_once(':').unwrap_or((name, "latest"));
    let (_, before, after) = OLLAMA_FAMILIES
        .iter()
        .find(|(known, ..)| *known == family)?;
    let size = match (tag.split('-').next()?, family) {
        ("latest", "smollm2") => "1.7B".to_owned(),
        ("latest", "qwen2" | "qwen2.5" | "qwen2.5-coder") => "7B".to_owned(),
        ("latest", "qwen3-coder") => "30B".to_owned(),
        ("latest", "qwen3.5") => "9B".to_owned(),
        ("latest", _) => "8B".to_owned(),
        (size, _) => size.to_uppercase(),
    };
    let mixture = MIXTURES.iter().find(|(total, _)| *total == size);
    let size = mixture.map_or(size.as_str(), |(_, whole)| whole);
    let after = match family {
        "qwen3" if tag.contains("-instruct") => "-Instruct-2507",
        "qwen3" if tag.contains("-thinking") => "-Thinking-2507",
        _ => after,
    };
    Some(format!("{before}{size}{after}"))
}

fn nearest_known(name: &str) -> Option<String> {
    let mut known = cached_model_names().unwrap_or_default();
    known.extend(WELL_KNOWN.iter().map(|model| model.name.to_owned()));
    if known.iter().any(|known| known == name) {
        return None;
    }
    let digits = |name: &str| name.replace(|c: char| !c.is_ascii_digit(), "");
    // A model of another size or generation is no slip.
    known.retain(|known| digits(known) == digits(name));
    let similarity = |known: &String| {
        let comparable = match known.split_once('/') {
            Some((_, last_part)) if !name.contains('/') => last_part,
            _ => known,
        };
        let comparable = comparable.to_lowercase();
        let name = name.to_lowercase();
        match comparable.starts_with(&name) {
            true => MIN_SIMILARITY,
            false => strsim::normalized_damerau_levenshtein(&comparable, &name),
        }
    };
    known.retain(|known| similarity(known) >= MIN_SIMILARITY);
    known
        .into_iter()
        .max_by(|a, b| similarity(a).total_cmp(&similarity(b)))
}
