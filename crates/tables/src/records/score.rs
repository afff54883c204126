//! Scores a file of multiple-choice records.

use furcate_core::Result;
use furcate_core::json::Json;
use furcate_engine::{Engine, ScoreRequest, Strategy, Usage};
use serde_json::json;

use super::stream::{Parsed, RecordRun};
use crate::observer::{Observer, Outcome};
use crate::summary::{Accuracy, RunSummary};

/// Padded batches are sorted by length within this many batches' worth of records.
const SORTED_BATCHES: usize = 8;

/// The indices of a record's right choice, and of those that scoring picked.
struct Choices {
    gold: Option<usize>,
    prediction: Option<usize>,
    normalized_prediction: Option<usize>,
}

impl RecordRun<ScoreRequest> {
    /// Scores each record's choices, in batches of the engine's batch size.
    pub fn score(
        self,
        engine: &Engine,
        strategy: Strategy,
        observer: &mut dyn Observer,
    ) -> Result<RunSummary> {
        let mut accuracy = Accuracy::default();
        let mut count_earlier = |result: &Json| Choices::of_result(result).count_in(&mut accuracy);
        let settings = json!(["score"]);
        let parse = |json| ScoreRequest::from_json(&json);
        let mut stream = self.start(engine, settings, parse, &mut count_earlier, observer)?;

        let batch_size = engine.limits().batch_size;
        let records_at_once = match strategy {
            Strategy::Serial => 1,
            Strategy::Padded => batch_size * SORTED_BATCHES,
            _ => batch_size,
        };
        let mut usage = Usage::default();
        while let Some(batch) = stream.wait_for_batch(records_at_once)? {
            let requests = batch
                .iter()
                .filter_map(|record| record.request.clone().ok());
            let scored = engine.score(&requests.collect::<Vec<_>>(), strategy);
            usage += scored.usage;
            let mut results = scored.results.into_iter();
            for Parsed { origin, request } in batch {
                match request.and_then(|_| results.next().expect("each request has a result")) {
                    Ok(scores) => {
                        let choices = Choices {
                            gold: scores.gold,
                            prediction: Some(scores.prediction),
                            normalized_prediction: Some(scores.normalized_prediction),
                        };
                        choices.count_in(&mut accuracy);
                        stream.write_success(&scores, Outcome::Scores(&scores))?;
                    }
                    Err(error) => stream.write_failure(&origin, &error, None)?,
                }
            }
        }
        Ok(RunSummary {
            padding_tokens: usage.padding,
            accuracy,
            ..stream.writer.finish(usage.tokens)
        })
    }
}

impl Choices {
    /// Reads a result of the run that is resumed.
    fn of_result(result: &Json) -> Self {
        let index = |key| result.get(key)?.to("an index").ok();
        Self {
            gold: index("gold"),
            prediction: index("prediction"),
            normalized_prediction: index("normalized_prediction"),
        }
    }

    fn count_in(&self, accuracy: &mut Accuracy) {
        if self.gold.is_some() {
            accuracy.graded += 1;
            accuracy.right += usize::from(self.prediction == self.gold);
            accuracy.right_by_length += usize::from(self.normalized_prediction == self.gold);
        }
    }
}
