//! Merges many requests into one trie, and evaluates it.

use furcate_core::{
    Input, Job, Model, ModelInfo, Result, SharedStore, Token, Tokenizer, Trie, TrieJob,
    check_request_bytes, check_request_tokens, check_text_length, run,
};

use super::plan::{PlannedRequest, ScorePlan, Scored};
use super::request::ScoreRequest;
use super::tokenize::{TokenizedRequest, character_count};
use crate::evaluate::{EvaluationJob, Strategy};
use crate::limits::Limits;

/// Scores multiple choices, as lm-evaluation-harness does.
#[derive(Clone, Debug)]
pub struct Scorer {
    tokenizer: Tokenizer,
    empty_context: Token,
}

impl Scorer {
    /// `empty_context` stands in for a context without tokens. Give the model's BOS token or, if it
    /// has none, its EOS token.
    pub fn new(tokenizer: Tokenizer, empty_context: Token) -> Self {
        Self {
            tokenizer,
            empty_context,
        }
    }

    /// Scores `requests` together. If that fails, each runs alone, so that only the one at fault
    /// fails.
    pub fn score<M: Model + ?Sized>(
        &self,
        model: &M,
        requests: &[ScoreRequest],
        strategy: Strategy,
        limits: &Limits,
        store: Option<SharedStore<M::State>>,
    ) -> Scored {
        let (trie, plan) = self.prepare(model, requests, limits);
        let job = EvaluationJob::of_merged(model, trie, strategy, limits, store.clone());
        let evaluation = job.and_then(|mut job| {
            run(model, &mut job, limits.token_budget())?;
            Ok(job.evaluation())
        });
        if evaluation.is_ok() || requests.len() == 1 {
            return plan.scored(evaluation);
        }
        let score_alone = |request| self.score(model, request, strategy, limits, store.clone());
        requests.chunks(1).map(score_alone).collect()
    }

    /// Checks and tokenizes `requests`. Evaluate the trie in any way, and give the plan the result.
    pub fn prepare<M: Model + ?Sized>(
        &self,
        model: &M,
        requests: &[ScoreRequest],
        limits: &Limits,
    ) -> (Trie, ScorePlan) {
        let mut trie = Trie::new();
        let requests = requests
            .iter()
            .map(|request| self.add_request(model, request, limits, &mut trie))
            .collect();
        (trie, ScorePlan { requests })
    }

    /// Adds `request` to `trie`, unless it is bad or too large.
    fn add_request<M: Model + ?Sized>(
        &self,
        model: &M,
        request: &ScoreRequest,
        limits: &Limits,
        trie: &mut Trie,
    ) -> Result<PlannedRequest> {
        let tokenizer = &self.tokenizer;
        self.check_lengths(request, model.info())?;
        request.check()?;
        let tokenized = TokenizedRequest::new(tokenizer, request, self.empty_context)?;
        let choices = request.choices.iter();
        let choice_characters = choices
            .map(|choice| character_count(tokenizer, choice))
            .collect::<Result<_>>()?;

        // It is checked in a trie of its own first, so that a bad request cannot fail the others.
        let mut alone = Trie::new();
        tokenized.add_to(&mut alone);
        check_request_tokens(alone.token_count(), limits.max_request_tokens)?;
        let peak_bytes = TrieJob::new(model, alone)?.peak_bytes();
        check_request_bytes(peak_bytes, limits.memory_bytes)?;

        Ok(PlannedRequest {
            id: request.id.clone(),
            gold: request.gold,
            choice_slots: tokenized.add_to(trie),
            choice_characters,
        })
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
}
