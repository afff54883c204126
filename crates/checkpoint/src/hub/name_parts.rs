//! Splits a model's name on the hub into its parts.

const SEPARATORS: [char; 2] = [':', '@'];

/// An id, with an optional `@revision` and `:selector` in either order.
pub(crate) struct NameParts<'a> {
    pub id: &'a str,
    pub revision: Option<&'a str>,
    /// A GGUF file's name, or a type such as `Q4_K_M`.
    pub selector: Option<&'a str>,
}

impl<'a> NameParts<'a> {
    pub fn of(name: &'a str) -> Self {
        let part_after = |separator: char| {
            let (_, rest) = name.split_once(separator)?;
            rest.split(SEPARATORS).next()
        };
        Self {
            id: name.split(SEPARATORS).next().unwrap_or(name),
            revision: part_after('@'),
            selector: part_after(':'),
        }
    }
}
