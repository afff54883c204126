//! A name in a report, with its meaning.

#[derive(Clone, PartialEq)]
pub struct Term {
    pub name: String,
    pub meaning: String,
}

pub(crate) fn terms(pairs: &[(&str, &str)]) -> Vec<Term> {
    let term = |&(name, meaning): &(&str, &str)| Term {
        name: name.to_owned(),
        meaning: meaning.to_owned(),
    };
    pairs.iter().map(term).collect()
}
