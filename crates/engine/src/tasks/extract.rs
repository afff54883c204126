//! The answers to `extract` questions: short constrained generations from the state of a text.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use furcate_core::image::{has_marks, replace_marks};
use furcate_core::{
    AnyState, Decoding, Detail, Forest, Job, Lookup, Output, Result, Sampling, SharedStore,
    StateStore, StopRules, Token, check_request_bytes, check_request_tokens,
};
use furcate_decide::{Decider, Extraction, Question, ValueFormat, ValueReader, ValueStep};

use crate::context::TaskContext;

const MAX_VALUE_TOKENS: usize = 256;
/// Models copy a currency's sign, and separators of thousands, from the text.
const NUMBER_PATTERN: &str = r"-?[$€£¥]?(0|[1-9][0-9]{0,19})(\.[0-9]{1,9})?";
const GROUPED_NUMBER_PATTERN: &str =
    r"-?[$€£¥]?(0|[1-9][0-9]{0,19}(,[0-9]{3}){0,6})(\.[0-9]{1,9})?";
/// What stands in an image cannot be listed, so any words may be a value.
const ANY_WORDS_PATTERN: &str = r#"[^"\s][^"\n]{0,199}"#;
/// Two corners, in thousandths of the image's sides.
const BOX_PATTERN: &str = r"((0|[1-9][0-9]{0,2}|1000), ){3}(0|[1-9][0-9]{0,2}|1000)\].*";
/// The bias that keeps a token from being written.
const BANNED: f32 = -100.0;
/// The days that exist: first those of every year, then the 29th of February.
const DATE_PATTERN: &str = concat!(
    r#"([0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"#,
    r#"|([0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29)"#
);

/// The extractions from one text, which have not joined a job yet.
#[derive(Default)]
pub(super) struct TextExtractions {
    /// What all their prompts start with. They take its state from the cache.
    pub text_tokens: Vec<Token>,
    /// The tokens of their prompts beyond that.
    pub question_tokens: usize,
    generations: Vec<Generation>,
}

/// The generation of one value.
struct Generation {
    reader: ValueReader,
    decoding: Decoding<AnyState>,
    /// Whether an answer head will say if the text has the value. It is then always generated.
    has_head: bool,
    computed_tokens: usize,
}

#[derive(Clone)]
pub(super) struct Extracted {
    pub reader: ValueReader,
    pub computed_tokens: usize,
}

impl TextExtractions {
    pub fn new(
        context: &TaskContext,
        decider: &Decider,
        text: &str,
        questions: Vec<Question>,
        head_questions: &[Question],
    ) -> Result<Self> {
        if questions.is_empty() {
            return Ok(Self::default());
        }
        let prompts = decider.extraction(text, &questions)?;
        let question_tokens = prompts.endings.iter().map(Vec::len).sum();
        let max_tokens = context.limits().max_request_tokens;
        check_request_tokens(prompts.text.len() + question_tokens, max_tokens)?;

        let shared_text: Arc<str> = text.into();
        let mut generations = Vec::new();
        for (question, ending) in questions.into_iter().zip(&prompts.endings) {
            let prompt = [prompts.text.as_slice(), ending].concat();
            let decoding = new_decoding(context, text, question.format, prompt)
                .map_err(|error| error.within(&question.id).within("questions"))?;
            generations.push(Generation {
                has_head: head_questions.contains(&Extraction::presence_check(&question)),
                reader: ValueReader::new(
                    question,
                    shared_text.clone(),
                    context.tokenizer().clone(),
                ),
                decoding,
                computed_tokens: 0,
            });
        }
        Ok(Self {
            text_tokens: prompts.text,
            question_tokens,
            generations,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.generations.is_empty()
    }
}

fn new_decoding(
    context: &TaskContext,
    text: &str,
    format: ValueFormat,
    prompt: Vec<Token>,
) -> Result<Decoding<AnyState>> {
    let pattern = match format {
        ValueFormat::Box => Some(BOX_PATTERN),
        ValueFormat::String if has_marks(text) => Some(ANY_WORDS_PATTERN),
        ValueFormat::Number if has_marks(text) || has_grouped_number(text) => {
            Some(GROUPED_NUMBER_PATTERN)
        }
        ValueFormat::Number => Some(NUMBER_PATTERN),
        ValueFormat::Date => Some(DATE_PATTERN),
        _ => None,
    };
    let mut patterns = Vec::from_iter(pattern.map(str::to_owned));
    if format == ValueFormat::Date {
        patterns.push(year_pattern(text));
    }
    let mut stop = StopRules::default();
    stop.max_tokens = MAX_VALUE_TOKENS;
    stop.end_tokens = context.end_tokens().to_vec();
    let end = match format {
        ValueFormat::Box => ValueReader::END_OF_BOX,
        _ => ValueReader::end_of_value(text),
    };
    stop.strings = vec![end.to_owned()];
    let tokenizer = context.tokenizer().clone();
    let mut sampling = Sampling::default();
    for token in ValueReader::nothing_tokens(&tokenizer, text) {
        sampling.logit_bias.insert(token, BANNED);
    }
    let mut detail = Detail::default();
    detail.top = ValueReader::TOP_TOKENS;
    let mut decoding = Decoding::new(context.model(), tokenizer, prompt, sampling, stop)?
        .with_detail(detail)
        .with_guide(context.guides().for_value(&patterns, text)?);
    if let Some(store) = context.store() {
        decoding = decoding.with_store(Arc::new(ReadOnlyStore(store)));
    }
    check_request_bytes(decoding.peak_bytes(), context.limits().memory_bytes)?;
    Ok(decoding)
}

/// A date's year is one of this century or the last, or one that the text has. Otherwise a model
/// that wants to start with the day, as the text does, writes it as the year.
fn year_pattern(text: &str) -> String {
    let text = replace_marks(text, |_| String::new());
    let digit_runs = text.split(|character: char| !character.is_ascii_digit());
    let mut years = BTreeSet::from(["19..", "20.."]);
    years.extend(digit_runs.filter(|run| run.len() == "YYYY".len()));
    format!("({})-.*", Vec::from_iter(years).join("|"))
}

/// Whether the text has a comma between a digit and three more.
fn has_grouped_number(text: &str) -> bool {
    let is_digit = u8::is_ascii_digit;
    let mut windows = text.as_bytes().windows("1,000".len());
    windows.any(|window| matches!(window, [first, b',', rest @ ..] if is_digit(first) && rest.iter().all(is_digit)))
}

/// The prefix cache, closed to the extractions' own states, which would push out the texts'.
struct ReadOnlyStore(SharedStore<AnyState>);

impl StateStore<AnyState> for ReadOnlyStore {
    fn lookup(&self, tokens: &[Token]) -> Lookup<AnyState> {
        self.0.lookup(tokens)
    }

    fn insert(&self, _: &[Token], _: &AnyState) {}
}

impl Generation {
    fn plan(&mut self, forest: &mut Forest<AnyState>, token_budget: usize) {
        let tokens_before = forest.token_count();
        self.decoding.plan(forest, token_budget);
        self.computed_tokens += forest.token_count() - tokens_before;
    }

    fn absorb(&mut self, output: &mut Output<AnyState>) -> Result<()> {
        let allowed = self.decoding.allowed(&[]);
        self.decoding.absorb(output)?;
        // A pass gives one token, or none during the prefill.
        let piece = self.decoding.take_piece();
        if let ([token], [prediction]) = (&piece.tokens[..], &piece.predictions.output[..]) {
            self.reader.push(&ValueStep {
                token: *token,
                log_prob: prediction.log_prob,
                top: &prediction.top,
                allowed: allowed.as_ref(),
            });
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.decoding.is_done() || (!self.has_head && self.reader.is_surely_absent())
    }

    fn into_extracted(self) -> Extracted {
        Extracted {
            reader: self.reader,
            computed_tokens: self.computed_tokens,
        }
    }
}

/// Runs the extractions of several requests in their order, a few at a time.
pub(super) struct ExtractJob {
    /// Each with its request's index. The first `max_running` of them run.
    unfinished: VecDeque<(usize, Generation)>,
    /// How many of the first of those are in the pass under way.
    in_pass: usize,
    max_running: usize,
    memory_bytes: usize,
    /// The peak memory of the largest generation.
    largest_bytes: usize,
    finished: Vec<(usize, Extracted)>,
}

impl ExtractJob {
    pub fn new(context: &TaskContext) -> Self {
        Self {
            unfinished: VecDeque::new(),
            in_pass: 0,
            max_running: context.limits().batch_size.max(1),
            memory_bytes: context.limits().memory_bytes,
            largest_bytes: 0,
            finished: Vec::new(),
        }
    }

    pub fn add(&mut self, request_index: usize, extractions: TextExtractions) {
        for generation in extractions.generations {
            self.largest_bytes = self.largest_bytes.max(generation.decoding.peak_bytes());
            let fit_in_memory = self.memory_bytes / self.largest_bytes.max(1);
            self.max_running = self.max_running.min(fit_in_memory).max(1);
            self.unfinished.push_back((request_index, generation));
        }
    }

    /// The answers of each request.
    pub fn into_answers(self, request_count: usize) -> Vec<Vec<Extracted>> {
        let mut answers = vec![Vec::new(); request_count];
        for (request_index, extracted) in self.finished {
            answers[request_index].push(extracted);
        }
        answers
    }
}

impl Job<AnyState> for ExtractJob {
    fn plan(&mut self, forest: &mut Forest<AnyState>, token_budget: usize) {
        let max_tokens = forest.token_count().saturating_add(token_budget);
        self.in_pass = 0;
        for (_, generation) in self.unfinished.iter_mut().take(self.max_running) {
            let budget_left = max_tokens.saturating_sub(forest.token_count());
            if budget_left == 0 {
                break;
            }
            generation.plan(forest, budget_left);
            self.in_pass += 1;
        }
    }

    fn absorb(&mut self, output: &mut Output<AnyState>) -> Result<()> {
        // It goes backwards, so that removing one does not move those that are still to come.
        for index in (0..self.in_pass).rev() {
            let (_, generation) = &mut self.unfinished[index];
            generation.absorb(output)?;
            if generation.is_done()
                && let Some((request_index, generation)) = self.unfinished.remove(index)
            {
                self.finished
                    .push((request_index, generation.into_extracted()));
            }
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.unfinished.is_empty()
    }

    fn demand(&self) -> usize {
        let running = self.unfinished.iter().take(self.max_running);
        running
            .map(|(_, generation)| generation.decoding.demand())
            .sum()
    }

    fn peak_bytes(&self) -> usize {
        self.max_running.min(self.unfinished.len()) * self.largest_bytes
    }
}
