use std::ops::Range;

use furcate_core::json::{Json, deserialize_with};
use furcate_core::{
    Cursor, Error, Input, Job, Model, ModelInfo, Prompt, Result, SharedStore, Token, TokenPrefix,
    Tokenizer, Trie, TrieJob, Usage, check_request_bytes, check_request_tokens, check_text_length,
    common_length, run,
};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Evaluation, EvaluationJob, Limits, Strategy};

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

/// How likely each choice of a [`ScoreRequest`] is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Scores {
    /// The request's id.
    pub id: Option<Json>,
    /// The sum for each choice.
    #[serde(rename = "logprobs")]
    pub log_probs: Vec<f64>,
    /// The log-probability of each token of each choice.
    #[serde(rename = "token_logprobs")]
    pub token_log_probs: Vec<Vec<f32>>,
    /// The choice with the highest sum. A tie goes to the first.
    pub prediction: usize,
    /// The choice with the highest sum for each of its characters.
    pub normalized_prediction: usize,
    /// The request's right choice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gold: Option<usize>,
}

/// The outcome of several requests.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Scored {
    /// One for each request, in order. A bad request fails alone.
    pub results: Vec<Result<Scores>>,
    /// What went through the model.
    pub usage: Usage,
}

/// Scores multiple choices, as lm-evaluation-harness does.
#[derive(Clone, Debug)]
pub struct Scorer {
    tokenizer: Tokenizer,
    empty_context: Token,
}

/// Turns the values of some requests' trie into their scores. [`Scorer::prepare`] makes one.
#[derive(Clone, Debug)]
pub struct ScorePlan(Vec<Result<Planned>>);

#[derive(Clone, Debug)]
struct Planned {
    id: Option<Json>,
    gold: Option<usize>,
    /// For each choice.
    slots: Vec<Range<usize>>,
    characters: Vec<usize>,
}

struct Tokenized {
    context: Vec<Token>,
    choices: Vec<Vec<Token>>,
    characters: Vec<usize>,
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

    fn check(&self) -> Result<()> {
        let count = self.choices.len();
        let is_empty =
            |choice: &Input| *choice == Input::from("") || *choice == Input::Tokens(Vec::new());
        if count == 0 {
            Err(Error::input("there are no choices; give at least one").within("choices"))
        } else if count > MAX_CHOICES {
            Err(Error::limit(format!(
                "there are {count} choices, and the limit is {MAX_CHOICES}"
            ))
            .within("choices"))
        } else if let Some(index) = self.choices.iter().position(is_empty) {
            Err(
                Error::input("an empty choice would always win; give it a token")
                    .within(index)
                    .within("choices"),
            )
        } else if let Some(gold) = self.gold.filter(|&gold| gold >= count) {
            Err(Error::input(format!(
                "{gold} is no index of {count} choices; count from 0"
            ))
            .within("gold"))
        } else {
            Ok(())
        }
    }
}

impl<'de> Deserialize<'de> for ScoreRequest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_with(deserializer, Self::from_json)
    }
}

/// Joins the outcomes of several batches.
impl FromIterator<Scored> for Scored {
    fn from_iter<I: IntoIterator<Item = Scored>>(batches: I) -> Self {
        let mut all = Self::default();
        for batch in batches {
            all.results.extend(batch.results);
            all.usage += batch.usage;
        }
        all
    }
}

impl ScorePlan {
    /// The error of the first request that is bad.
    pub fn check(&self) -> Result<()> {
        self.0
            .iter()
            .find_map(|planned| planned.as_ref().err())
            .cloned()
            .map_or(Ok(()), Err)
    }

    /// The scores. If the evaluation has failed, so does each request.
    pub fn scored(self, evaluation: Result<Evaluation>) -> Scored {
        let mut results = Vec::new();
        for planned in self.0 {
            results.push(match (planned, &evaluation) {
                (Ok(planned), Ok(evaluation)) => Ok(planned.scores(&evaluation.values)),
                (Ok(_), Err(error)) => Err(error.clone()),
                (Err(error), _) => Err(error),
            });
        }
        Scored {
            results,
            usage: evaluation.map(|done| done.usage).unwrap_or_default(),
        }
    }
}

impl Planned {
    fn scores(self, values: &[f32]) -> Scores {
        let (mut token_log_probs, mut log_probs) = (Vec::new(), Vec::<f64>::new());
        for slots in self.slots {
            log_probs.push(values[slots.clone()].iter().copied().map(f64::from).sum());
            token_log_probs.push(values[slots].to_vec());
        }
        let normalized = log_probs
            .iter()
            .zip(self.characters)
            .map(|(sum, len)| sum / len as f64);
        Scores {
            id: self.id,
            prediction: first_best(log_probs.iter().copied()),
            normalized_prediction: first_best(normalized),
            log_probs,
            token_log_probs,
            gold: self.gold,
        }
    }
}

impl Scorer {
    /// `empty_context` stands in for a context without tokens: the start token, else the end token.
    pub fn new(tokenizer: Tokenizer, empty_context: Token) -> Self {
        Self {
            tokenizer,
            empty_context,
        }
    }

    /// Scores `requests` together. If that fails, each runs alone, so that only the one at fault fails.
    pub fn score<M: Model + ?Sized>(
        &self,
        model: &M,
        requests: &[ScoreRequest],
        strategy: Strategy,
        limits: &Limits,
        store: Option<SharedStore<M::State>>,
    ) -> Scored {
        let (trie, plan) = self.prepare(model, requests, limits);
        let evaluate = || {
            let mut job = EvaluationJob::of_merged(model, trie, strategy, limits, store.clone())?;
            run(model, &mut job, limits.pass_tokens)?;
            Ok(job.evaluation())
        };
        let evaluation = evaluate();
        if evaluation.is_ok() || requests.len() == 1 {
            return plan.scored(evaluation);
        }
        let alone = |request| self.score(model, request, strategy, limits, store.clone());
        requests.chunks(1).map(alone).collect()
    }

    /// Checks and tokenizes `requests`. Evaluate the trie in any way, and give the plan the result.
    pub fn prepare<M: Model + ?Sized>(
        &self,
        model: &M,
        requests: &[ScoreRequest],
        limits: &Limits,
    ) -> (Trie, ScorePlan) {
        let mut trie = Trie::new();
        let planned = requests.iter().map(|request| {
            self.check_lengths(request, model.info())?;
            let tokenized = self.tokenize(request)?;
            let mut alone = Trie::new();
            tokenized.add_to(&mut alone);
            check_request_tokens(alone.token_count(), limits.max_request_tokens)?;
            check_request_bytes(
                TrieJob::new(model, alone)?.peak_bytes(),
                limits.memory_bytes,
            )?;
            Ok(Planned {
                id: request.id.clone(),
                gold: request.gold,
                slots: tokenized.add_to(&mut trie),
                characters: tokenized.characters,
            })
        });
        let plan = ScorePlan(planned.collect());
        (trie, plan)
    }

    fn check_lengths(&self, request: &ScoreRequest, model: &ModelInfo) -> Result<()> {
        let check = |input: &Input| match input {
            Input::Text(text) => check_text_length(text, &self.tokenizer, model),
            _ => Ok(()),
        };
        check(&request.context).map_err(|error| error.within("context"))?;
        for (index, choice) in request.choices.iter().enumerate() {
            check(choice).map_err(|error| error.within(index).within("choices"))?;
        }
        Ok(())
    }

    /// Encodes each choice joined to the context, and scores all from the longest start that the
    /// context shares with every one of them.
    fn tokenize(&self, request: &ScoreRequest) -> Result<Tokenized> {
        request.check()?;
        let tokenizer = &self.tokenizer;
        let (mut context, mut rest, mut choices) = (Vec::new(), Vec::new(), Vec::new());
        if let Input::Text(text) = &request.context {
            // White space belongs to the word after it, so it moves to the choices.
            let (body, space) = text.split_at(text.trim_end().len());
            let prefix = TokenPrefix::new(tokenizer, &Prompt::markup(body))?;
            let finish = |ending: &str| prefix.finish(tokenizer, &Prompt::markup(ending));
            context = [tokenizer.opening(), &prefix.settled].concat();
            rest = finish("")?;
            for choice in &request.choices {
                choices.push(match choice {
                    Input::Text(choice) => finish(&format!("{space}{choice}"))?,
                    ids => [finish(space)?, ids.encode(tokenizer)?].concat(),
                });
            }
        } else {
            context.extend(request.context.encode(tokenizer)?);
            choices.extend(
                request
                    .choices
                    .iter()
                    .map(|choice| choice.encode(tokenizer))
                    .collect::<Result<Vec<_>>>()?,
            );
        }
        choices
            .iter()
            .for_each(|choice| rest.truncate(common_length(&rest, choice)));
        choices
            .iter_mut()
            .for_each(|choice| drop(choice.drain(..rest.len())));
        context.extend(rest);
        if context.is_empty() {
            context.push(self.empty_context);
        }

        let characters = request.choices.iter().map(|choice| match choice {
            Input::Text(text) => Ok(text.chars().count()),
            ids => Ok(tokenizer
                .decode(&ids.encode(tokenizer)?)?
                .chars()
                .count()
                .max(1)),
        });
        Ok(Tokenized {
            context,
            choices,
            characters: characters.collect::<Result<_>>()?,
        })
    }
}

impl Tokenized {
    fn add_to(&self, trie: &mut Trie) -> Vec<Range<usize>> {
        let end = trie.extend(Cursor::START, &self.context);
        self.choices
            .iter()
            .map(|choice| trie.score(end, choice))
            .collect()
    }
}

fn first_best(values: impl Iterator<Item = f64>) -> usize {
    values
        .enumerate()
        .reduce(|best, next| if next.1 > best.1 { next } else { best })
        .map_or(0, |(index, _)| index)
}

#[cfg(test)]
mod tests {
    use furcate_core::toy::ToyModel;

    use super::*;

    fn scorer() -> Scorer {
        let tokenizer = Tokenizer::bytes();
        Scorer::new(
            tokenizer.clone(),
            tokenizer.token_id("<|endoftext|>").unwrap(),
        )
    }

    #[test]
    fn choices_start_where_every_joined_text_leaves_the_context() {
        let scorer = scorer();
        let split = |context: &str, choices: [&str; 2]| {
            let tokenized = scorer
                .tokenize(&ScoreRequest::new(context, choices))
                .unwrap();
            let parts = [&tokenized.context].into_iter().chain(&tokenized.choices);
            parts
                .map(|tokens| scorer.tokenizer.decode(tokens).unwrap())
                .collect::<Vec<_>>()
        };
        assert_eq!(
            split("one two three \n", ["a", "b"]),
            ["one two three", " \na", " \nb"]
        );
        // "AB" is one token, and "A" "b" are two.
        assert_eq!(split("one two A", ["B", "b"]), ["one two ", "AB", "Ab"]);
        assert_eq!(split("A", ["B", "b"]), ["<|endoftext|>", "AB", "Ab"]);
        assert_eq!(split("", ["a", "b"]), ["<|endoftext|>", "a", "b"]);
    }

    #[test]
    fn length_normalisation_counts_characters() {
        let request = ScoreRequest::new("x", ["éé", "eeeeeeee"]);
        let scored = scorer().score(
            &ToyModel::default(),
            &[request],
            Strategy::Shared,
            &Limits::default(),
            None,
        );
        let scores = scored.results[0].as_ref().unwrap();
        assert_eq!(
            scores
                .token_log_probs
                .iter()
                .map(Vec::len)
                .collect::<Vec<_>>(),
            [4, 8]
        );
        assert_eq!((scores.prediction, scores.normalized_prediction), (0, 1));
        // One token for the context, and all but the last of each choice.
        assert_eq!(scored.usage.tokens, 1 + 3 + 7);
    }

    #[test]
    fn a_bad_request_fails_alone() {
        let long = format!(r#"{{"context": "{}", "choices": ["a"]}}"#, "x".repeat(4097));
        let lines = [
            r#"{"context": "a", "choices": []}"#,
            r#"{"context": "a", "choices": ["b", ""]}"#,
            r#"{"context": "a", "choices": ["b"], "gold": 1}"#,
            r#"{"context": [5000], "choices": ["b"]}"#,
            r#"{"context": "a", "choices": [[1, 5000]]}"#,
            &long,
            r#"{"context": [1], "choices": [[2], "b"]}"#,
        ];
        let requests =
            lines.map(|line| ScoreRequest::from_json(&Json::parse(line).unwrap()).unwrap());
        let scored = scorer().score(
            &ToyModel::default(),
            &requests,
            Strategy::Padded,
            &Limits::default(),
            None,
        );
        let outcomes = scored.results.iter().map(|result| {
            result
                .as_ref()
                .map_or_else(Error::to_string, |_| "ok".into())
        });
        insta::assert_snapshot!(outcomes.collect::<Vec<_>>().join("\n"));
    }
}
