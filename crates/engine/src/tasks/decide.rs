use std::ops::Range;
use std::sync::Arc;

use furcate_batching::{EvaluationJob, Strategy};
use furcate_core::{
    AnyState, Forest, Job, Output, Result, Trie, TrieJob, check_request_bytes, check_request_tokens,
};
use furcate_decide::{Decider, Plan, Question, Reply, Request};
use furcate_heads::HeadJob;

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

/// The job of answering questions: first those that the readout answers, then those with heads.
pub struct DecideJob {
    model_name: String,
    planned: Vec<Result<Planned>>,
    readout: EvaluationJob<AnyState>,
    heads: Option<HeadJob<AnyState>>,
    /// Whether the pass under way is the heads'.
    heads_run: bool,
}

/// One request's part of the job.
struct Planned {
    readout: Option<(Range<usize>, Plan)>,
    /// Those that it added to the trie, and those that its heads read.
    readout_tokens: usize,
    head_tokens: usize,
}

impl Decision {
    /// To use one decider for many requests, pass it in an `Arc`.
    pub fn new(decider: impl Into<Arc<Decider>>, request: Request) -> Self {
        Self { decider: decider.into(), request }
    }
}

impl DecideJob {
    fn new(
        context: &TaskContext,
        decider: &Decider,
        requests: &[Request],
        strategy: Strategy,
    ) -> Result<Self> {
        let (mut merged, mut heads) = (Trie::new(), head_job(context));
        let planned = requests.iter().map(|request| {
            check(context, request)?;
            let (unfitted, fitted) = split(context, request)?;
            let readout = prepare_readout(context, decider, &unfitted)?;
            let head_tokens = push_fitted(context, heads.as_mut(), &request.state, &fitted)?;
            let before = merged.token_count();
            let readout = readout.map(|(trie, plan)| {
                if requests.len() > 1 {
                    return (merged.merge(&trie), plan);
                }
                // Merging would lose the mark that puts the text in the cache.
                merged = trie;
                (0..merged.slot_count(), plan)
            });
            Ok(Planned { readout, readout_tokens: merged.token_count() - before, head_tokens })
        });
        let (planned, model, limits) = (planned.collect(), context.model(), context.limits());
        let readout = EvaluationJob::of_merged(model, merged, strategy, limits, context.store())?;
        let model_name = model.info().name.clone();
        Ok(Self { model_name, planned, readout, heads, heads_run: false })
    }

    /// For one request, which is refused at once if it is bad.
    fn single(context: &TaskContext, decider: &Decider, request: &Request) -> Result<Self> {
        let job = Self::new(context, decider, std::slice::from_ref(request), Strategy::Shared)?;
        job.planned[0].as_ref().map_err(Clone::clone)?;
        Ok(job)
    }

    fn replies(self, requests: &[Request]) -> Vec<Result<Reply>> {
        let evaluation = self.readout.evaluation();
        let mut fitted = self.heads.map(|job| job.answers()).unwrap_or_default().into_iter();
        let size: usize = self.planned.iter().flatten().map(|own| own.readout_tokens).sum();
        // What the cache saved, or recomputation added, goes to the first request that can take it.
        let mut correction = evaluation.usage.tokens as isize - size as isize;
        let replies = self.planned.into_iter().zip(requests).map(|(planned, request)| {
            let Planned { readout, readout_tokens, head_tokens } = planned?;
            let mut reply = Reply::new(&self.model_name, Vec::new());
            if let Some((slots, plan)) = readout {
                let computed = readout_tokens.saturating_add_signed(correction);
                correction -= computed as isize - readout_tokens as isize;
                reply = plan.reply(&self.model_name, &evaluation.values[slots], computed);
            }
            if head_tokens > 0 {
                reply.answers.extend(fitted.next().unwrap_or_default());
                reply.answers.sort_by_cached_key(|answer| {
                    request.questions.iter().position(|asked| asked.id == answer.question.id)
                });
            }
            reply.id.clone_from(&request.id);
            reply.input_tokens += head_tokens;
            reply.computed_tokens += head_tokens;
            Ok(reply)
        });
        replies.collect()
    }

    fn parts(&self) -> impl Iterator<Item = &dyn Job<AnyState>> {
        let heads = self.heads.iter().map(|job| job as &dyn Job<_>);
        heads.chain([&self.readout as &dyn Job<_>])
    }

    fn current(&mut self) -> &mut dyn Job<AnyState> {
        match &mut self.heads {
            Some(heads) if self.heads_run => heads,
            _ => &mut self.readout,
        }
    }
}

fn head_job(context: &TaskContext) -> Option<HeadJob<AnyState>> {
    context.heads.as_ref().map(|heads| heads.job(context.model(), context.tokenizer()))
}

fn check(context: &TaskContext, request: &Request) -> Result<()> {
    request.check()?;
    context.check_text(&request.state).map_err(|error| error.within("state"))?;
    for question in &request.questions {
        let names = question.options.iter().map(|option| &option.name);
        let descriptions = question.options.iter().flat_map(|option| &option.description);
        for text in names.chain(descriptions).chain([&question.instructions]) {
            let checked = context.check_text(text);
            checked.map_err(|error| error.within(&question.id).within("questions"))?;
        }
    }
    Ok(())
}

/// The request without the questions that have heads, and those.
fn split(context: &TaskContext, request: &Request) -> Result<(Request, Vec<Question>)> {
    let (mut unfitted, mut fitted) = (Request::new(&request.state, []), Vec::new());
    for question in &request.questions {
        match &context.heads {
            Some(heads) if heads.covers(question)? => fitted.push(question.clone()),
            _ => unfitted.questions.push(question.clone()),
        }
    }
    Ok((unfitted, fitted))
}

fn prepare_readout(
    context: &TaskContext,
    decider: &Decider,
    request: &Request,
) -> Result<Option<(Trie, Plan)>> {
    if request.questions.is_empty() {
        return Ok(None);
    }
    let (trie, plan) = decider.prepare(context.model().info(), request)?;
    let alone = TrieJob::new(context.model(), trie.clone())?;
    check_request_bytes(alone.peak_bytes(), context.limits().memory_bytes)?;
    Ok(Some((trie, plan)))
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
    let tokens = alone.push(text, fitted).map_err(|error| error.within("state"))?;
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
        job.replies(std::slice::from_ref(self)).remove(0)
    }

    fn prefix(&self, job: &DecideJob) -> Prefix {
        Prefix::new(job.readout.trunk_tokens())
    }
}

impl Task for Decision {
    type Job = DecideJob;
    type Output = Reply;

    fn start(&self, context: &TaskContext) -> Result<DecideJob> {
        DecideJob::single(context, &self.decider, &self.request)
    }

    fn finish(&self, job: DecideJob) -> Result<Reply> {
        self.request.finish(job)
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
        Ok(job.replies(&self.requests))
    }

    fn prefix(&self, job: &DecideJob) -> Prefix {
        Prefix::new(job.readout.trunk_tokens())
    }
}

impl Job<AnyState> for DecideJob {
    fn plan(&mut self, forest: &mut Forest<AnyState>, token_budget: usize) {
        self.heads_run = self.readout.is_done();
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
        self.readout.cancel();
    }
}
