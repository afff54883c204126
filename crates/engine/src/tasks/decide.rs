use std::ops::Range;
use std::sync::Arc;

use furcate_batching::{EvaluationJob, Strategy};
use furcate_core::{
    AnyState, Cursor, Forest, Job, Output, Result, Trie, TrieJob, check_request_bytes,
    check_request_tokens,
};
use furcate_decide::{
    Answer, Decider, Extraction, Plan, Question, QuestionKind, Reply, Request, Tries,
};
use furcate_heads::HeadJob;

use super::extract::{ExtractJob, Extractions};
use crate::context::TaskContext;
use crate::task::{Prefix, Task};

/// A [`Request`] with prompts of your choice. Submitted bare, a request gets the default ones.
#[derive(Clone, Debug)]
pub struct Decision {
    decider: Arc<Decider>,
    request: Request,
}

/// Several requests in one trie, so that what they share is computed once. A bad one fails alone.
pub(crate) struct Decisions {
    pub decider: Decider,
    pub requests: Vec<Request>,
    pub strategy: Strategy,
}

/// The job of answering questions. Its parts run one after another.
pub struct DecideJob {
    model_name: String,
    planned: Vec<Result<Planned>>,
    /// One for each trunk. The first has the texts that extractions start from.
    readouts: [EvaluationJob<AnyState>; 3],
    extractions: ExtractJob,
    heads: Option<HeadJob<AnyState>>,
    /// The part that the pass under way serves.
    current: usize,
}

/// One request's part of the job.
struct Planned {
    /// Its slots in each readout.
    readout: Option<([Range<usize>; 3], Plan)>,
    /// Those that it added to the tries.
    trie_tokens: usize,
    head_tokens: usize,
    /// Those of its extractions' prompts that no other question has.
    extraction_tokens: usize,
}

impl Decision {
    /// To use one decider for many requests, pass it in an `Arc`.
    pub fn new(decider: impl Into<Arc<Decider>>, request: Request) -> Self {
        Self {
            decider: decider.into(),
            request,
        }
    }
}

impl DecideJob {
    fn new(
        context: &TaskContext,
        decider: &Decider,
        requests: &[Request],
        strategy: Strategy,
    ) -> Result<Self> {
        let (mut merged, mut heads) = (Tries::default(), head_job(context));
        let mut extractions = ExtractJob::new(context);
        let size = |tries: &Tries| tries.iter().map(Trie::token_count).sum::<usize>();
        let planned = requests.iter().enumerate().map(|(index, request)| {
            check(context, request)?;
            let (read, fitted, extracted) = split(context, request)?;
            let readout = prepare_readout(context, decider, &read)?;
            let own = Extractions::new(context, decider, &request.state, extracted)?;
            let head_tokens = push_fitted(context, heads.as_mut(), &request.state, &fitted)?;
            let before = size(&merged);
            let readout = readout.map(|(tries, plan)| {
                if requests.len() > 1 {
                    return ([0, 1, 2].map(|nth| merged[nth].merge(&tries[nth])), plan);
                }
                // Merging would lose the mark that puts the text in the cache.
                merged = tries;
                (merged.each_ref().map(|trie| 0..trie.slot_count()), plan)
            });
            let own_text = if readout.is_none() { own.text.len() } else { 0 };
            if !own.each.is_empty() && strategy == Strategy::Shared && context.store().is_some() {
                let text_end = merged[0].extend(Cursor::START, &own.text);
                merged[0].mark(text_end);
            }
            own.each
                .into_iter()
                .for_each(|(question, job)| extractions.push(index, question, job));
            let (trie_tokens, extraction_tokens) =
                (size(&merged) - before, own_text + own.own_tokens);
            Ok(Planned {
                readout,
                trie_tokens,
                head_tokens,
                extraction_tokens,
            })
        });
        let (planned, model, limits) = (planned.collect(), context.model(), context.limits());
        let [first, second, third] = merged
            .map(|trie| EvaluationJob::of_merged(model, trie, strategy, limits, context.store()));
        let (model_name, readouts) = (model.info().name.clone(), [first?, second?, third?]);
        Ok(Self {
            model_name,
            planned,
            readouts,
            extractions,
            heads,
            current: 0,
        })
    }

    /// For one request, which is refused at once if it is bad.
    fn single(context: &TaskContext, decider: &Decider, request: &Request) -> Result<Self> {
        let job = Self::new(
            context,
            decider,
            std::slice::from_ref(request),
            Strategy::Shared,
        )?;
        job.planned[0].as_ref().map_err(Clone::clone)?;
        Ok(job)
    }

    fn replies(self, decider: Option<&Decider>, requests: &[Request]) -> Vec<Result<Reply>> {
        let evaluations = self.readouts.map(EvaluationJob::evaluation);
        let mut fitted = self
            .heads
            .map(|job| job.answers())
            .unwrap_or_default()
            .into_iter();
        let mut extracted = vec![Vec::new(); requests.len()];
        for (index, answer, computed) in self.extractions.done {
            extracted[index].push((answer, computed));
        }
        let size: usize = self
            .planned
            .iter()
            .flatten()
            .map(|own| own.trie_tokens)
            .sum();
        let computed: usize = evaluations.iter().map(|own| own.usage.tokens).sum();
        // What the cache saved, or recomputation added, goes to the first request that can take it.
        let mut correction = computed as isize - size as isize;
        let each = self.planned.into_iter().zip(requests).zip(extracted);
        let replies = each.map(|((planned, request), extracted)| {
            let Planned {
                readout,
                trie_tokens,
                head_tokens,
                extraction_tokens,
            } = planned?;
            let computed = trie_tokens.saturating_add_signed(correction);
            correction -= computed as isize - trie_tokens as isize;
            let mut reply = Reply::new(&self.model_name, Vec::new());
            if let Some((slots, plan)) = readout {
                let values = [0, 1, 2].map(|nth| &evaluations[nth].values[slots[nth].clone()]);
                reply = plan.reply(&self.model_name, &values.concat(), 0);
            }
            if head_tokens > 0 {
                reply.answers.extend(fitted.next().unwrap_or_default());
            }
            reply.id.clone_from(&request.id);
            reply.input_tokens += head_tokens + extraction_tokens;
            reply.computed_tokens =
                computed + head_tokens + extracted.iter().map(|(_, own)| own).sum::<usize>();
            let check = |(own, _)| Extraction::checked(own, &request.state, &reply.answers);
            let extracted = Vec::from_iter(extracted.into_iter().map(check));
            let parts = reply.answers.drain(..).chain(extracted);
            reply.answers = Answer::join_parts(&request.questions, parts);
            if let Some(decider) = decider {
                reply
                    .answers
                    .iter_mut()
                    .for_each(|answer| decider.judge(answer));
            }
            Ok(reply)
        });
        replies.collect()
    }

    fn parts(&self) -> impl Iterator<Item = &dyn Job<AnyState>> {
        let [first, second, third] = &self.readouts;
        let always: [&dyn Job<_>; 4] = [first, &self.extractions, second, third];
        always
            .into_iter()
            .chain(self.heads.iter().map(|job| job as &dyn Job<_>))
    }

    fn current(&mut self) -> &mut dyn Job<AnyState> {
        match (self.current, &mut self.heads) {
            (1, _) => &mut self.extractions,
            (4, Some(heads)) => heads,
            (nth, _) => &mut self.readouts[nth.saturating_sub(1)],
        }
    }
}

fn head_job(context: &TaskContext) -> Option<HeadJob<AnyState>> {
    context
        .heads
        .as_ref()
        .map(|heads| heads.job(context.model(), context.tokenizer()))
}

fn check(context: &TaskContext, request: &Request) -> Result<()> {
    request.check()?;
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
            let checked = context.check_text(text);
            checked.map_err(|error| error.within(&question.id).within("questions"))?;
        }
    }
    Ok(())
}

/// The request with the questions that the readout answers, those with heads, and the extractions.
fn split(
    context: &TaskContext,
    request: &Request,
) -> Result<(Request, Vec<Question>, Vec<Question>)> {
    let (mut read, mut fitted, mut extracted) = (request.in_parts(), Vec::new(), Vec::new());
    for question in std::mem::take(&mut read.questions) {
        match &context.heads {
            _ if question.kind == QuestionKind::Extract => {
                read.questions.extend(Extraction::check(&question));
                extracted.push(question);
            }
            Some(heads) if heads.covers(&question)? => fitted.push(question),
            _ => read.questions.push(question),
        }
    }
    Ok((read, fitted, extracted))
}

fn prepare_readout(
    context: &TaskContext,
    decider: &Decider,
    request: &Request,
) -> Result<Option<(Tries, Plan)>> {
    if request.questions.is_empty() {
        return Ok(None);
    }
    let (tries, plan) = decider.prepare_apart(context.model().info(), request)?;
    for trie in &tries {
        let alone = TrieJob::new(context.model(), trie.clone())?;
        check_request_bytes(alone.peak_bytes(), context.limits().memory_bytes)?;
    }
    Ok(Some((tries, plan)))
}

/// Adds a text's `fitted` questions to the job, and returns the tokens that they take.
fn push_fitted(
    context: &TaskContext,
    job: Option<&mut HeadJob<AnyState>>,
    text: &str,
    fitted: &[Question],
) -> Result<usize> {
    let (Some(job), Some(mut alone), [_, ..]) = (job, head_job(context), fitted) else {
        return Ok(0);
    };
    let tokens = alone
        .push(text, fitted)
        .map_err(|error| error.within("state"))?;
    check_request_tokens(tokens, context.limits().max_request_tokens)?;
    check_request_bytes(alone.peak_bytes(), context.limits().memory_bytes)?;
    job.push(text, fitted)
}

impl Task for Request {
    type Job = DecideJob;
    type Output = Reply;

    fn start(&self, context: &TaskContext) -> Result<DecideJob> {
        DecideJob::single(context, &*context.default_decider()?, self)
    }

    fn finish(&self, job: DecideJob) -> Result<Reply> {
        job.replies(None, std::slice::from_ref(self)).remove(0)
    }

    fn prefix(&self, job: &DecideJob) -> Prefix {
        Prefix::new(job.readouts[0].trunk_tokens())
    }
}

impl Task for Decision {
    type Job = DecideJob;
    type Output = Reply;

    fn start(&self, context: &TaskContext) -> Result<DecideJob> {
        DecideJob::single(context, &self.decider, &self.request)
    }

    fn finish(&self, job: DecideJob) -> Result<Reply> {
        job.replies(Some(&self.decider), std::slice::from_ref(&self.request))
            .remove(0)
    }

    fn prefix(&self, job: &DecideJob) -> Prefix {
        self.request.prefix(job)
    }
}

impl Task for Decisions {
    type Job = DecideJob;
    type Output = Vec<Result<Reply>>;

    fn start(&self, context: &TaskContext) -> Result<DecideJob> {
        DecideJob::new(context, &self.decider, &self.requests, self.strategy)
    }

    fn finish(&self, job: DecideJob) -> Result<Self::Output> {
        Ok(job.replies(Some(&self.decider), &self.requests))
    }

    fn prefix(&self, job: &DecideJob) -> Prefix {
        Prefix::new(job.readouts[0].trunk_tokens())
    }
}

impl Job<AnyState> for DecideJob {
    fn plan(&mut self, forest: &mut Forest<AnyState>, token_budget: usize) {
        let current = self.parts().position(|part| !part.is_done());
        self.current = current.unwrap_or(0);
        self.current().plan(forest, token_budget);
    }

    fn absorb(&mut self, output: &mut Output<AnyState>) -> Result<()> {
        self.current().absorb(output)
    }

    fn is_done(&self) -> bool {
        self.parts().all(Job::is_done)
    }

    fn demand(&self) -> usize {
        self.parts().map(Job::demand).fold(0, usize::saturating_add)
    }

    fn peak_bytes(&self) -> usize {
        self.parts().map(Job::peak_bytes).max().unwrap_or(0)
    }

    fn cancel(&mut self) {
        self.readouts.iter_mut().for_each(Job::cancel);
    }
}
