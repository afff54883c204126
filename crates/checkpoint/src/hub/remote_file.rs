//! What the hub says about one file.

pub(super) struct RemoteFile {
    /// The commit that the revision stood for.
    pub commit: String,
    /// The hash of its content, which is also its name in the cache.
    pub etag: String,
    /// Its path within the repository.
    pub name: String,
    pub size: u64,
}

impl RemoteFile {
    /// Reads a response's headers. Gives `None` if one is missing or malformed.
    pub fn from_headers<'a>(name: &str, header: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let commit = header("x-repo-commit")?;
        let etag = header("x-linked-etag").or(header("etag"))?;
        let etag = etag.trim_start_matches("W/").trim_matches('"');
        let size = header("x-linked-size").or(header("content-length"))?;
        // Both become file names.
        if !is_plain_name(commit) || !is_plain_name(etag) {
            return None;
        }
        Some(Self {
            commit: commit.to_owned(),
            etag: etag.to_owned(),
            name: name.to_owned(),
            size: size.parse().ok()?,
        })
    }
}

/// Whether `name` is safe as one component of a path or a URL.
pub(super) fn is_plain_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    !name.is_empty() && !name.starts_with('.') && name.chars().all(is_allowed)
}
