//! The probabilities below which answers are unsure.

use std::collections::BTreeMap;
use std::fmt;

use furcate_core::{Error, Result};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::question::Question;

/// Stands for every question that has no value of its own.
const OTHER_QUESTIONS: &str = "*";

/// The probability below which an answer is [unsure](crate::Answer::unsure), for each question.
///
/// With serde it is a number, or an object by question id in which `*` stands for the others:
/// `{"*": 0.8, "team": 0.95}`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MinProbability {
    for_others: Probability,
    by_question: BTreeMap<String, Probability>,
}

/// A probability that is compared by its bits, so that the options can be `Eq`.
#[derive(Clone, Copy, Debug, Default)]
struct Probability(f64);

impl PartialEq for Probability {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for Probability {}

/// The same value for every question.
impl From<f64> for MinProbability {
    fn from(probability: f64) -> Self {
        Self::default().with_others(probability)
    }
}

impl MinProbability {
    /// Sets the value for the questions that have none of their own. By default, it is zero.
    #[must_use]
    pub fn with_others(mut self, probability: f64) -> Self {
        self.for_others = Probability(probability);
        self
    }

    /// Sets the value for the question with this id.
    #[must_use]
    pub fn with_question(mut self, id: &str, probability: f64) -> Self {
        if id == OTHER_QUESTIONS {
            return self.with_others(probability);
        }
        self.by_question
            .insert(id.to_owned(), Probability(probability));
        self
    }

    /// The value for the question with this id.
    pub fn of(&self, id: &str) -> f64 {
        self.by_question.get(id).unwrap_or(&self.for_others).0
    }

    /// The value for the questions that have none of their own.
    pub(crate) fn of_others(&self) -> f64 {
        self.for_others.0
    }

    /// Every value.
    pub fn values(&self) -> impl Iterator<Item = f64> {
        self.entries().map(|(_, probability)| probability)
    }

    /// Refuses an id that none of `questions` has. Its value would silently do nothing.
    #[doc(hidden)]
    pub fn check_ids(&self, questions: &[Question]) -> Result<()> {
        let ids = Vec::from_iter(questions.iter().map(|question| question.id.as_str()));
        let mut named = self.by_question.keys();
        let Some(unknown) = named.find(|id| !ids.contains(&id.as_str())) else {
            return Ok(());
        };
        let message = format!(
            "there is no question {unknown:?}; use one of {}",
            ids.join(", ")
        );
        Err(Error::input(message).within("min_probability"))
    }

    fn entries(&self) -> impl Iterator<Item = (&str, f64)> {
        let named = self.by_question.iter();
        let named = named.map(|(id, probability)| (id.as_str(), probability.0));
        std::iter::once((OTHER_QUESTIONS, self.for_others.0)).chain(named)
    }
}

impl Serialize for MinProbability {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // A `.resume` file holds this, so a single value must stay a bare number.
        if self.by_question.is_empty() {
            return serializer.serialize_f64(self.for_others.0);
        }
        serializer.collect_map(self.entries())
    }
}

impl<'de> Deserialize<'de> for MinProbability {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NumberOrObject)
    }
}

struct NumberOrObject;

impl<'de> Visitor<'de> for NumberOrObject {
    type Value = MinProbability;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number, or a number for each question's id")
    }

    fn visit_f64<E>(self, probability: f64) -> Result<Self::Value, E> {
        Ok(probability.into())
    }

    fn visit_u64<E>(self, probability: u64) -> Result<Self::Value, E> {
        Ok((probability as f64).into())
    }

    fn visit_i64<E>(self, probability: i64) -> Result<Self::Value, E> {
        Ok((probability as f64).into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut read = MinProbability::default();
        while let Some((id, probability)) = entries.next_entry::<String, f64>()? {
            read = read.with_question(&id, probability);
        }
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_value_is_a_bare_number_and_several_are_an_object() {
        for (text, team, other) in [("0.8", 0.8, 0.8), (r#"{"*":0.8,"team":0.95}"#, 0.95, 0.8)] {
            let read: MinProbability = serde_json::from_str(text).unwrap();
            assert_eq!([read.of("team"), read.of("other")], [team, other]);
            assert_eq!(serde_json::to_string(&read).unwrap(), text);
        }
    }
}
