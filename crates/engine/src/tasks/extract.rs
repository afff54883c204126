//! The answers to `extract` questions: short constrained generations from the state of a text.

use std::collections::VecDeque;
use std::sync::Arc;

use furcate_core::{
    AnyState, Decoding, Forest, Job, Lookup, Output, Result, Sampling, SharedStore, StateStore,
    StopRules, Token, check_request_bytes, check_request_tokens,
};
use furcate_decide::{Answer, Decider, Question, ValueFormat};

use crate::context::TaskContext;

/// The most tokens of a value.
const VALUE_TOKENS: usize = 256;
const NUMBER: &str = r"-?(0|[1-9][0-9]{0,19})(\.[0-9]{1,9})?";
/// The days that exist: those of every year, then the 29th of February.
const DATE: &str = concat!(
    r#""([0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"#,
    r#"|([0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29)""#
);

/// One text's extractions, which have not joined a job yet.
#[derive(Default)]
pub(super) struct Extractions {
    /// What their prompts start with. They take its state from the cache.
    pub text: Vec<Token>,
    /// The tokens of the prompts beyond that.
    pub own_tokens: usize,
    pub each: Vec<(Question, Decoding<AnyState>)>,
}

/// Runs a few extractions at a time, in their order.
pub(super) struct ExtractJob {
    waiting: VecDeque<(usize, Question, Decoding<AnyState>)>,
    /// How many of the first of those the pass under way serves.
    planned: usize,
    at_once: usize,
    memory_bytes: usize,
    largest_bytes: usize,
    /// Each answer, with its request's index and the tokens that it computed.
    pub done: Vec<(usize, Answer, usize)>,
}

/// The cache, closed to these prompts' own states, which would push the texts' out.
struct ReadOnly(SharedStore<AnyState>);

impl StateStore<AnyState> for ReadOnly {
    fn lookup(&self, tokens: &[Token]) -> Lookup<AnyState> {
        self.0.lookup(tokens)
    }

    fn insert(&self, _: &[Token], _: &AnyState) {}
}

impl Extractions {
    pub fn new(
        context: &TaskContext,
        decider: &Decider,
        state: &str,
        questions: Vec<Question>,
    ) -> Result<Self> {
        if questions.is_empty() {
            return Ok(Self::default());
        }
        let prompts = decider.extraction(state, &questions)?;
        let own_tokens = prompts.endings.iter().map(Vec::len).sum();
        check_request_tokens(
            prompts.text.len() + own_tokens,
            context.limits().max_request_tokens,
        )?;
        let each = questions
            .into_iter()
            .zip(&prompts.endings)
            .map(|(question, ending)| {
                let job = decoding(
                    context,
                    state,
                    question.format,
                    [&prompts.text[..], ending].concat(),
                );
                let job = job.map_err(|error| error.within(&question.id).within("questions"))?;
                Ok((question, job))
            });
        Ok(Self {
            each: each.collect::<Result<_>>()?,
            text: prompts.text,
            own_tokens,
        })
    }
}

fn decoding(
    context: &TaskContext,
    state: &str,
    format: ValueFormat,
    prompt: Vec<Token>,
) -> Result<Decoding<AnyState>> {
    let pattern = match format {
        ValueFormat::Number => Some(NUMBER),
        ValueFormat::Date => Some(DATE),
        _ => None,
    };
    let (mut stop, tokenizer) = (StopRules::default(), context.tokenizer().clone());
    (stop.max_tokens, stop.end_tokens) = (VALUE_TOKENS, context.end_tokens().to_vec());
    let mut job = Decoding::new(
        context.model(),
        tokenizer,
        prompt,
        Sampling::default(),
        stop,
    )?
    .with_guide(context.guides().for_value(pattern, state)?);
    if let Some(store) = context.store() {
        job = job.with_store(Arc::new(ReadOnly(store)));
    }
    check_request_bytes(job.peak_bytes(), context.limits().memory_bytes).map(|()| job)
}

impl ExtractJob {
    pub fn new(context: &TaskContext) -> Self {
        Self {
            waiting: VecDeque::new(),
            planned: 0,
            at_once: context.limits().batch_size.max(1),
            memory_bytes: context.limits().memory_bytes,
            largest_bytes: 0,
            done: Vec::new(),
        }
    }

    pub fn push(&mut self, request: usize, question: Question, job: Decoding<AnyState>) {
        self.largest_bytes = self.largest_bytes.max(job.peak_bytes());
        self.at_once = self
            .at_once
            .min(self.memory_bytes / self.largest_bytes.max(1))
            .max(1);
        self.waiting.push_back((request, question, job));
    }
}

/// The answer, and the tokens that it computed.
fn answer(question: Question, job: &Decoding<AnyState>) -> (Answer, usize) {
    let done = job.completion().expect("the job is done");
    let text = done.text.trim_start();
    let value = match text.strip_prefix('"') {
        // One that the limit cut short is still a part of the text.
        Some(quoted) => Some(quoted.strip_suffix("\"}").unwrap_or(quoted).trim()),
        None => text.strip_suffix('}').filter(|&value| value != "null"),
    };
    let is_whole = question.format == ValueFormat::String || text.ends_with('}');
    let value = value
        .filter(|value| is_whole && !value.is_empty())
        .map(str::to_owned);
    let probability = done
        .log_probs
        .iter()
        .map(|&own| f64::from(own))
        .sum::<f64>()
        .exp();
    let computed = done.prompt_tokens - done.cached_tokens + done.completion_tokens - 1;
    (Answer::from_value(question, value, probability), computed)
}

impl Job<AnyState> for ExtractJob {
    fn plan(&mut self, forest: &mut Forest<AnyState>, token_budget: usize) {
        let end = forest.token_count().saturating_add(token_budget);
        self.planned = 0;
        for (.., job) in self.waiting.iter_mut().take(self.at_once) {
            if forest.token_count() < end {
                job.plan(forest, end - forest.token_count());
                self.planned += 1;
            }
        }
    }

    fn absorb(&mut self, output: &mut Output<AnyState>) -> Result<()> {
        for at in (0..self.planned).rev() {
            self.waiting[at].2.absorb(output)?;
            if self.waiting[at].2.is_done()
                && let Some((request, question, job)) = self.waiting.remove(at)
            {
                let (answer, computed) = answer(question, &job);
                self.done.push((request, answer, computed));
            }
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.waiting.is_empty()
    }

    fn demand(&self) -> usize {
        self.waiting
            .iter()
            .take(self.at_once)
            .map(|(.., job)| job.demand())
            .sum()
    }

    fn peak_bytes(&self) -> usize {
        self.at_once.min(self.waiting.len()) * self.largest_bytes
    }
}
