//! A request to score, and the checks that need no model.

use furcate_core::json::{Json, deserialize_with};
use furcate_core::{Error, Input, Result};
use serde::{Deserialize, Deserializer, Serialize};

const MAX_CHOICES: usize = 1024;

/// A context, and continuations of it to compare.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ScoreRequest {
    /// Comes back with the scores.
    pub id: Option<Json>,
    /// What all choices follow.
    pub context: Input,
    /// The continuations.
    pub choices: Vec<Input>,
    /// The index of the right one.
    pub gold: Option<usize>,
}

impl ScoreRequest {
    /// A request without an id or a right choice.
    pub fn new(context: impl Into<Input>, choices: impl IntoIterator<Item: Into<Input>>) -> Self {
        Self {
            id: None,
            context: context.into(),
            choices: choices.into_iter().map(Into::into).collect(),
            gold: None,
        }
    }

    /// Reads `{"id"?, "context", "choices", "gold"?}`. Other fields are ignored.
    pub fn from_json(json: &Json) -> Result<Self> {
        Ok(Self {
            id: json.get("id").cloned(),
            context: json.required("context", Input::from_json)?,
            choices: json.required("choices", |choices| choices.each(Input::from_json))?,
            gold: json.optional("gold", |gold| gold.to("the index of a choice, from 0"))?,
        })
    }

    pub(super) fn check(&self) -> Result<()> {
        let count = self.choices.len();
        if count == 0 {
            return Err(Error::input("there are no choices; give at least one").within("choices"));
        }
        if count > MAX_CHOICES {
            let message = format!("there are {count} choices, and the limit is {MAX_CHOICES}");
            return Err(Error::limit(message).within("choices"));
        }
        if let Some(index) = self.choices.iter().position(is_empty) {
            let error = Error::input("an empty choice would always win; give it a token");
            return Err(error.within(index).within("choices"));
        }
        if let Some(gold) = self.gold
            && gold >= count
        {
            let message = format!("{gold} is no index of {count} choices; count from 0");
            return Err(Error::input(message).within("gold"));
        }
        Ok(())
    }
}

fn is_empty(choice: &Input) -> bool {
    match choice {
        Input::Text(text) => text.is_empty(),
        Input::Tokens(tokens) => tokens.is_empty(),
        _ => false,
    }
}

impl<'de> Deserialize<'de> for ScoreRequest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_with(deserializer, Self::from_json)
    }
}
