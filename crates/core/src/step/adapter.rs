//! Evaluates a forest by stepping an ordinary model along its chains.

use std::sync::Arc;

use furcate_forest::pass::{Pass, Place, Row};
use furcate_forest::{
    Error, ErrorKind, Forest, Model, ModelInfo, Output, Read, Reading, Result, State,
};

use super::chains::Chains;
use super::model::{Step, StepModel};
use super::state::StepState;

/// Makes a [`Model`] of a [`StepModel`].
pub struct StepAdapter<M> {
    model: M,
    info: Arc<ModelInfo>,
    is_token_by_token: bool,
}

/// What the model returned for one chain.
struct Stepped<C> {
    logits: Vec<f32>,
    cache: C,
}

impl<M: StepModel> StepAdapter<M> {
    /// Gives the model as many tokens and sequences at once as it can.
    ///
    /// Results are as exact as the model is batch-invariant. Most matmuls are not: their last bits
    /// change with the number of rows.
    pub fn new(model: M) -> Self {
        let mut info = model.info();
        // A state keeps its last logits, and logits give no hidden states.
        info.state_fixed_bytes += info.vocab_size * size_of::<f32>();
        info.layers = 0;
        Self {
            model,
            info: Arc::new(info),
            is_token_by_token: false,
        }
    }

    /// Gives the model one token of one sequence at a time, so that any deterministic model is
    /// exact. The prefix cache still saves work, but batching and speculation do not.
    pub fn token_by_token(model: M) -> Self {
        Self {
            is_token_by_token: true,
            ..Self::new(model)
        }
    }

    fn step_batch(&self, steps: Vec<Step<'_, M::Cache>>) -> Result<Vec<Stepped<M::Cache>>> {
        let expected: Vec<usize> = steps
            .iter()
            .map(|step| step.tokens.len() * self.info.vocab_size)
            .collect();
        let results = if self.is_token_by_token {
            steps
                .into_iter()
                .map(|step| self.step_each_token(step))
                .collect::<Result<_>>()?
        } else {
            self.model.step_batch(steps)?
        };
        let returned: Vec<usize> = results.iter().map(|(logits, _)| logits.len()).collect();
        if returned != expected {
            return Err(model_error(format!(
                "a step must return the logits after each token: {expected:?} values, and not {returned:?}"
            )));
        }
        Ok(results
            .into_iter()
            .map(|(logits, cache)| Stepped { logits, cache })
            .collect())
    }

    fn step_each_token(&self, step: Step<'_, M::Cache>) -> Result<(Vec<f32>, M::Cache)> {
        let mut cache = step.cache;
        let mut logits = Vec::new();
        for &token in step.tokens {
            let (row, longer) = self.model.step(cache, &[token])?;
            logits.extend(row);
            cache = longer;
        }
        Ok((logits, cache))
    }
}

impl<M: StepModel> Model for StepAdapter<M> {
    type State = StepState<M>;

    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn empty_state(&self) -> Self::State {
        StepState::new(self.model.empty_cache(), 0, None, self.info.clone())
    }

    fn forward(&self, forest: Forest<Self::State>) -> Result<Output<Self::State>> {
        self.forward_partial(forest)?.whole()
    }

    fn forward_partial(&self, forest: Forest<Self::State>) -> Result<Output<Self::State>> {
        let pass = forest.flatten(&self.info)?;
        let can_truncate = M::truncate(&self.model.empty_cache(), 0).is_some();
        let chains = Chains::new(&pass.spans, can_truncate);
        let mut run = Run {
            pass: &pass,
            info: &self.info,
            stepped: chains.chains.iter().map(|_| None).collect(),
            chains: &chains,
        };
        for batch in chains.batches() {
            let steps = batch
                .iter()
                .map(|&chain| run.step_of(chain))
                .collect::<Result<_>>()?;
            for (chain, stepped) in batch.into_iter().zip(self.step_batch(steps)?) {
                run.stepped[chain] = Some(stepped);
            }
        }

        let readings = pass.reads.iter().map(|(row, read)| run.answer(*row, read));
        let states = pass.kept.iter().map(|&place| run.state_at(place));
        Ok(Output::partial(
            readings.collect(),
            states.collect::<Result<_>>()?,
        ))
    }
}

/// One forward pass, and what its chains have returned so far.
struct Run<'a, M: StepModel> {
    pass: &'a Pass<StepState<M>>,
    info: &'a Arc<ModelInfo>,
    chains: &'a Chains,
    stepped: Vec<Option<Stepped<M::Cache>>>,
}

impl<'a, M: StepModel> Run<'a, M> {
    fn step_of(&self, chain: usize) -> Result<Step<'a, M::Cache>> {
        let chain = &self.chains.chains[chain];
        Ok(Step {
            cache: self.cache_at(chain.parent)?,
            tokens: &self.pass.tokens[chain.rows.clone()],
        })
    }

    fn stepped(&self, chain: usize) -> &Stepped<M::Cache> {
        self.stepped[chain]
            .as_ref()
            .expect("a chain runs before its descendants")
    }

    fn cache_at(&self, place: Place) -> Result<M::Cache> {
        let index = match place {
            Place::Root(root) => return Ok(self.pass.roots[root].cache().clone()),
            Place::Span(index) => index,
        };
        let span = &self.pass.spans[index];
        let chain = self.chains.of_span[index];
        let cache = &self.stepped(chain).cache;
        if span.rows.end == self.chains.chains[chain].rows.end {
            return Ok(cache.clone());
        }
        M::truncate(cache, span.position + span.rows.len()).ok_or_else(|| {
            model_error("`truncate` must work for every cache, or for none".to_owned())
        })
    }

    fn logits_at(&self, row: usize) -> &[f32] {
        let chain = self.chains.of_row(row);
        let row_in_chain = row - self.chains.chains[chain].rows.start;
        let vocab_size = self.info.vocab_size;
        &self.stepped(chain).logits[row_in_chain * vocab_size..][..vocab_size]
    }

    fn state_at(&self, place: Place) -> Result<StepState<M>> {
        let span = match place {
            Place::Root(root) => return Ok(self.pass.roots[root].clone()),
            Place::Span(index) => &self.pass.spans[index],
        };
        let logits = self.logits_at(span.rows.end - 1).to_vec();
        let len = span.position + span.rows.len();
        Ok(StepState::new(
            self.cache_at(place)?,
            len,
            Some(logits),
            self.info.clone(),
        ))
    }

    fn answer(&self, row: Row, read: &Read) -> Result<Reading> {
        let logits = match row {
            Row::Token(row) => self.logits_at(row),
            Row::Root(root) => {
                let state = &self.pass.roots[root];
                let no_logits = || {
                    Error::input(format!(
                        "a state that was cut to {} tokens has no logits",
                        state.len()
                    ))
                };
                state.logits().ok_or_else(no_logits)?
            }
        };
        read.answer(logits, log_sum_exp(logits))
    }
}

fn log_sum_exp(logits: &[f32]) -> f32 {
    let max = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let sum: f64 = logits
        .iter()
        .map(|logit| f64::from((logit - max).exp()))
        .sum();
    max + sum.ln() as f32
}

fn model_error(message: String) -> Error {
    Error::new(ErrorKind::Model, message)
}
