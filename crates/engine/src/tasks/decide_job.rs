//! The job of answering questions about texts.
//!
//! A question is answered in one of three ways: by a *readout* of the log-probabilities of its
//! options, by an answer *head* that was fitted for it, or by an *extraction*, which generates a
//! value. The job sorts each request's questions, runs the three kinds in turn, and joins the answers.

use std::ops::Range;
use std::sync::Arc;

use furcate_batching::{EvaluationJob, Strategy};
use furcate_core::{
    AnyState, Cursor, Forest, Job, Output, Result, Token, Trie, TrieJob, check_request_bytes,
    check_request_tokens,
};
use furcate_decide::{
    Answer, Decider, Extraction, Plan, Question, QuestionKind, Reply, Request, Tries,
};
use furcate_heads::HeadJob;

use super::extract::{ExtractJob, Extracted, TextExtractions};
use super::shared_usage::{SharedUsage, TrieTokens};
use crate::context::TaskContext;
use crate::task::Prefix;

const ANY_TOKEN: Token = 0;

/// The job of answering questions. Its stages run one after another.
pub struct DecideJob {
    model_name: String,
    decider: Arc<Decider>,
    /// One for each request.
    plans: Vec<Result<RequestPlan>>,
    /// One for each of the decider's tries. The first has the texts that extractions start from.
    readouts: Vec<EvaluationJob<AnyState>>,
    extractions: ExtractJob,
    heads: Option<HeadJob<AnyState>>,
    /// The stage that the pass under way serves.
    current: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    Readout(usize),
    Extractions,
    Heads,
}

/// One request's part of the job.
struct RequestPlan {
    readout: Option<ReadoutPlan>,
    /// The tokens that it added to the tries.
    trie_tokens: TrieTokens,
    head_tokens: usize,
    /// The tokens of its extractions' prompts that no other question has.
    extraction_tokens: usize,
}

struct ReadoutPlan {
    plan: Plan,
    /// Where the request's values are among those of each merged trie.
    slots: Vec<Range<usize>>,
}

impl DecideJob {
    /// A request that is refused gets its error from [`into_replies`](Self::into_replies).
    pub(super) fn new(
        context: &TaskContext,
        decider: Arc<Decider>,
        requests: &[Request],
        strategy: Strategy,
    ) -> Result<Self> {
        let mut builder = Builder {
            context,
            decider: &decider,
            strategy,
            has_one_request: requests.len() == 1,
            tries: Tries::default(),
            extractions: ExtractJob::new(context),
            heads: new_head_job(context),
        };
        let mut plans = Vec::new();
        for (index, request) in requests.iter().enumerate() {
            plans.push(builder.add(index, request));
        }
        let model = context.model();
        let mut readouts = Vec::new();
        for trie in builder.tries {
            let store = context.store();
            readouts.push(EvaluationJob::of_merged(
                model,
                trie,
                strategy,
                context.limits(),
                store,
            )?);
        }
        Ok(Self {
            model_name: model.info().name.clone(),
            plans,
            readouts,
            extractions: builder.extractions,
            heads: builder.heads,
            current: Stage::Readout(0),
            decider,
        })
    }

    /// The job for one request, which is refused at once if it is bad.
    pub(super) fn single(
        context: &TaskContext,
        decider: Arc<Decider>,
        request: &Request,
        strategy: Strategy,
    ) -> Result<Self> {
        let job = Self::new(context, decider, std::slice::from_ref(request), strategy)?;
        if let Err(error) = &job.plans[0] {
            return Err(error.clone());
        }
        Ok(job)
    }

    pub(super) fn prefix(&self) -> Prefix {
        Prefix::new(self.readouts[0].trunk_tokens())
    }

    /// `requests` are those that the job was made from.
    pub(super) fn into_replies(self, requests: &[Request]) -> Vec<Result<Reply>> {
        let evaluations: Vec<_> = self
            .readouts
            .into_iter()
            .map(EvaluationJob::evaluation)
            .collect();
        let head_answers = self.heads.map(|job| job.answers()).unwrap_or_default();
        let mut head_answers = head_answers.into_iter();
        let extracted = self.extractions.into_answers(requests.len());

        let mut planned = TrieTokens::default();
        for plan in self.plans.iter().flatten() {
            planned.all += plan.trie_tokens.all;
            planned.first += plan.trie_tokens.first;
        }
        let computed = TrieTokens {
            all: evaluations.iter().map(|done| done.usage.tokens).sum(),
            first: evaluations[0].usage.tokens,
        };
        let mut usage = SharedUsage::new(planned, computed);

        let mut replies = Vec::new();
        for ((plan, request), extracted) in self.plans.into_iter().zip(requests).zip(extracted) {
            let plan = match plan {
                Ok(plan) => plan,
                Err(error) => {
                    replies.push(Err(error));
                    continue;
                }
            };

            let mut reply = Reply::new(&self.model_name, Vec::new());
            if let Some(readout) = plan.readout {
                let mut values = Vec::new();
                for (evaluation, slots) in evaluations.iter().zip(readout.slots) {
                    values.extend_from_slice(&evaluation.values[slots]);
                }
                reply = readout.plan.reply(&self.model_name, &values, 0);
            }
            if plan.head_tokens > 0 {
                reply
                    .answers
                    .extend(head_answers.next().unwrap_or_default());
            }
            reply.id.clone_from(&request.id);
            reply.input_tokens += plan.head_tokens + plan.extraction_tokens;
            reply.computed_tokens = usage.take_computed(plan.trie_tokens) + plan.head_tokens;
            reply.cached_tokens = usage.take_cached(plan.trie_tokens);
            complete_answers(&mut reply, request, extracted, &self.decider);
            replies.push(Ok(reply));
        }
        replies
    }

    /// Extractions follow the first readout at once, while its texts are still in the cache.
    fn stages(&self) -> impl Iterator<Item = (Stage, &dyn Job<AnyState>)> {
        let mut readouts = self
            .readouts
            .iter()
            .enumerate()
            .map(|(index, job)| (Stage::Readout(index), job as &dyn Job<_>));
        let first_readout = readouts.next();
        let extractions = (Stage::Extractions, &self.extractions as &dyn Job<_>);
        let heads = self
            .heads
            .iter()
            .map(|job| (Stage::Heads, job as &dyn Job<_>));
        first_readout
            .into_iter()
            .chain([extractions])
            .chain(readouts)
            .chain(heads)
    }

    fn current_job(&mut self) -> &mut dyn Job<AnyState> {
        match self.current {
            Stage::Readout(index) => &mut self.readouts[index],
            Stage::Extractions => &mut self.extractions,
            Stage::Heads => self.heads.as_mut().expect("the stage exists"),
        }
    }
}

/// Adds the extracted values to a reply, and puts its answers in the order of the questions.
fn complete_answers(
    reply: &mut Reply,
    request: &Request,
    extracted: Vec<Extracted>,
    decider: &Decider,
) {
    let mut values = Vec::new();
    for Extracted {
        reader,
        computed_tokens,
    } in extracted
    {
        reply.computed_tokens += computed_tokens;
        let check = Extraction::presence_check(reader.question());
        let presence = reply
            .answers
            .iter()
            .find(|answer| answer.fitted && answer.question == check);
        values.push(reader.into_answer(presence));
    }
    let parts = std::mem::take(&mut reply.answers).into_iter().chain(values);
    reply.answers = Answer::join_parts(&request.questions, parts);
    for answer in &mut reply.answers {
        decider.mark_if_unsure(answer);
    }
}

impl Job<AnyState> for DecideJob {
    fn plan(&mut self, forest: &mut Forest<AnyState>, token_budget: usize) {
        let unfinished = self.stages().find(|(_, job)| !job.is_done());
        self.current = unfinished.map_or(Stage::Readout(0), |(stage, _)| stage);
        self.current_job().plan(forest, token_budget);
    }

    fn absorb(&mut self, output: &mut Output<AnyState>) -> Result<()> {
        self.current_job().absorb(output)
    }

    fn is_done(&self) -> bool {
        self.stages().all(|(_, job)| job.is_done())
    }

    fn demand(&self) -> usize {
        let demands = self.stages().map(|(_, job)| job.demand());
        demands.fold(0, usize::saturating_add)
    }

    fn peak_bytes(&self) -> usize {
        let peaks = self.stages().map(|(_, job)| job.peak_bytes());
        peaks.max().unwrap_or(0)
    }

    fn cancel(&mut self) {
        for readout in &mut self.readouts {
            readout.cancel();
        }
    }
}

/// Collects the work of several requests.
struct Builder<'a> {
    context: &'a TaskContext,
    decider: &'a Decider,
    strategy: Strategy,
    has_one_request: bool,
    tries: Tries,
    extractions: ExtractJob,
    heads: Option<HeadJob<AnyState>>,
}

impl Builder<'_> {
    /// Everything that can refuse the request comes before anything is added to the shared work.
    fn add(&mut self, index: usize, request: &Request) -> Result<RequestPlan> {
        let context = self.context;
        let request = &*request.with_image_salt(context.cache_salt());
        let text = &request.state;
        check_request(context, request)?;
        let questions = SortedQuestions::new(context, request)?;
        let readout = self.prepare_readout(&questions.readout)?;
        let extractions = TextExtractions::new(
            context,
            self.decider,
            text,
            questions.extractions,
            &questions.heads,
        )?;
        let head_tokens = self.add_head_questions(text, &questions.heads)?;

        let before = self.trie_tokens();
        let readout = readout.map(|(tries, plan)| ReadoutPlan {
            plan,
            slots: self.merge(tries),
        });
        // The first readout puts the text in the cache, where each extraction then finds it.
        let shares_text = self.strategy == Strategy::Shared && context.store().is_some();
        if shares_text && !extractions.is_empty() {
            let first_trie = &mut self.tries[0];
            let text_end = first_trie.extend(Cursor::START, &extractions.text_tokens);
            first_trie.mark(text_end);
            if readout.is_none() {
                // A trie computes its last token. If that were the text's, a recurrent state of the
                // whole text could never serve.
                first_trie.extend(text_end, &[ANY_TOKEN]);
            }
        }
        let mut extraction_tokens = extractions.question_tokens;
        if readout.is_none() {
            extraction_tokens += extractions.text_tokens.len();
        }
        self.extractions.add(index, extractions);
        let after = self.trie_tokens();
        Ok(RequestPlan {
            readout,
            trie_tokens: TrieTokens {
                all: after.all - before.all,
                first: after.first - before.first,
            },
            head_tokens,
            extraction_tokens,
        })
    }

    fn trie_tokens(&self) -> TrieTokens {
        TrieTokens {
            all: self.tries.iter().map(Trie::token_count).sum(),
            first: self.tries[0].token_count(),
        }
    }

    fn prepare_readout(&self, request: &Request) -> Result<Option<(Tries, Plan)>> {
        if request.questions.is_empty() {
            return Ok(None);
        }
        let model = self.context.model();
        let (tries, plan) = self.decider.prepare_tries(model.info(), request)?;
        for trie in &tries {
            let alone = TrieJob::new(model, trie.clone())?;
            check_request_bytes(alone.peak_bytes(), self.context.limits().memory_bytes)?;
        }
        Ok(Some((tries, plan)))
    }

    /// Adds a request's tries to the job's, and returns where its values will be in each.
    fn merge(&mut self, tries: Tries) -> Vec<Range<usize>> {
        // Merging would lose the mark that puts a single request's text in the cache.
        if self.has_one_request {
            self.tries = tries;
            return self.tries.iter().map(|trie| 0..trie.slot_count()).collect();
        }
        let pairs = self.tries.iter_mut().zip(&tries);
        pairs.map(|(merged, trie)| merged.merge(trie)).collect()
    }

    /// Returns the tokens that the questions take.
    fn add_head_questions(&mut self, text: &str, questions: &[Question]) -> Result<usize> {
        if questions.is_empty() {
            return Ok(0);
        }
        let (Some(shared), Some(mut alone)) = (&mut self.heads, new_head_job(self.context)) else {
            return Ok(0);
        };
        // A trial in a job of its own shows whether this request keeps to the limits.
        let tokens = alone
            .push(text, questions)
            .map_err(|error| error.within("state"))?;
        let limits = self.context.limits();
        check_request_tokens(tokens, limits.max_request_tokens)?;
        check_request_bytes(alone.peak_bytes(), limits.memory_bytes)?;
        shared.push(text, questions)
    }
}

/// A request's questions, by how they are answered.
struct SortedQuestions {
    /// The request with only the questions for the readout.
    readout: Request,
    heads: Vec<Question>,
    extractions: Vec<Question>,
}

impl SortedQuestions {
    fn new(context: &TaskContext, request: &Request) -> Result<Self> {
        let mut sorted = Self {
            readout: request.in_parts(),
            heads: Vec::new(),
            extractions: Vec::new(),
        };
        for question in std::mem::take(&mut sorted.readout.questions) {
            if question.kind == QuestionKind::Extract {
                let presence_check = Extraction::presence_check(&question);
                if let Some(heads) = &context.heads
                    && heads.covers(&presence_check)?
                {
                    sorted.heads.push(presence_check);
                }
                sorted.extractions.push(question);
            } else if let Some(heads) = &context.heads
                && heads.covers(&question)?
            {
                sorted.heads.push(question);
            } else {
                sorted.readout.questions.push(question);
            }
        }
        Ok(sorted)
    }
}

fn new_head_job(context: &TaskContext) -> Option<HeadJob<AnyState>> {
    let heads = context.heads.as_ref()?;
    Some(heads.job(context.model(), context.tokenizer()))
}

/// Refuses a malformed request, and texts that are far too long to be worth tokenizing.
fn check_request(context: &TaskContext, request: &Request) -> Result<()> {
    request.check()?;
    request.check_boxes()?;
    context
        .check_text(&request.state)
        .map_err(|error| error.within("state"))?;
    for question in &request.questions {
        let names = question.options.iter().map(|option| &option.name);
        let descriptions = question
            .options
            .iter()
            .flat_map(|option| &option.description);
        for text in names.chain(descriptions).chain([&question.instructions]) {
            context
                .check_text(text)
                .map_err(|error| error.within(&question.id).within("questions"))?;
        }
    }
    Ok(())
}
