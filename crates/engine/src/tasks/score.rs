//! The tasks that only compute log-probabilities of given tokens.

use furcate_batching::{
    Evaluation, EvaluationJob, ScorePlan, ScoreRequest, Scored, Scorer, Scores, Strategy,
};
use furcate_core::{AnyState, Cursor, Forest, Input, Job, Output, Result, Trie, TrieJob};

use super::grouping::{LONG_TEXT_BYTES, LONG_TEXT_TOKENS, groups, run_in_groups};
use crate::context::TaskContext;
use crate::handle::Handle;
use crate::task::{Prefix, Task};

/// The task of computing the log-probabilities that a trie asks for.
#[derive(Clone, Debug)]
pub struct TrieRequest {
    trie: Trie,
    strategy: Strategy,
}

impl TrieRequest {
    /// Computes each token of the trie once.
    pub fn new(trie: Trie) -> Self {
        let strategy = Strategy::Shared;
        Self { trie, strategy }
    }

    /// Sets how the work is batched. Every strategy gives the same bits.
    #[must_use]
    pub fn with_strategy(mut self, strategy: Strategy) -> Self {
        self.strategy = strategy;
        self
    }
}

impl Task for TrieRequest {
    type Job = EvaluationJob<AnyState>;
    type Output = Evaluation;

    fn start(&self, context: &TaskContext) -> Result<Self::Job> {
        let trie = self.trie.clone();
        EvaluationJob::new(
            context.model(),
            trie,
            self.strategy,
            context.limits(),
            context.store(),
        )
    }

    fn finish(&self, job: Self::Job) -> Result<Evaluation> {
        Ok(job.evaluation())
    }

    fn prefix(&self, job: &Self::Job) -> Prefix {
        Prefix::new(job.trunk_tokens())
    }
}

/// The task of scoring several [`ScoreRequest`]s in one trie, so that what they share is computed
/// once. A request that is refused gets an error among the results, and does not stop the others.
#[derive(Clone, Debug)]
pub struct ScoreBatch {
    requests: Vec<ScoreRequest>,
    strategy: Strategy,
}

impl ScoreBatch {
    /// Scores these requests.
    pub fn new(requests: Vec<ScoreRequest>) -> Self {
        let strategy = Strategy::Shared;
        Self { requests, strategy }
    }

    /// Sets how the work is batched. Every strategy gives the same bits.
    #[must_use]
    pub fn with_strategy(mut self, strategy: Strategy) -> Self {
        self.strategy = strategy;
        self
    }

    /// Submits the batch, and awaits it. A failed forward pass fails the whole batch, so this then
    /// submits each request alone, and only those at fault get an error.
    ///
    /// With a cache on disk, each long context is submitted alone, so that it is stored and loaded.
    pub async fn run(self, handle: &Handle) -> Scored {
        let has_long_text = |request: &ScoreRequest| match &request.context {
            Input::Text(text) => text.len() >= LONG_TEXT_BYTES,
            Input::Tokens(tokens) => tokens.len() >= LONG_TEXT_TOKENS,
            _ => false,
        };
        let groups = groups(
            handle.context(),
            self.strategy,
            &self.requests,
            has_long_text,
        );
        let batch_of =
            |requests: &[ScoreRequest]| Self::new(requests.to_vec()).with_strategy(self.strategy);
        let failed = |error| {
            let mut scored = Scored::default();
            scored.results.push(Err(error));
            scored
        };
        let parts = run_in_groups(handle, groups, batch_of, failed).await;
        parts.into_iter().collect()
    }
}

impl Task for ScoreBatch {
    type Job = ScoreJob;
    type Output = Scored;

    fn start(&self, context: &TaskContext) -> Result<ScoreJob> {
        ScoreJob::new(context, &self.requests, self.strategy)
    }

    fn finish(&self, job: ScoreJob) -> Result<Scored> {
        Ok(job.into_scored())
    }

    fn prefix(&self, job: &ScoreJob) -> Prefix {
        Prefix::new(job.evaluation.trunk_tokens())
    }
}

impl Task for ScoreRequest {
    type Job = ScoreJob;
    type Output = Scores;

    fn start(&self, context: &TaskContext) -> Result<ScoreJob> {
        let job = ScoreJob::new(context, std::slice::from_ref(self), Strategy::Shared)?;
        job.plan.check()?;
        Ok(job)
    }

    fn finish(&self, job: ScoreJob) -> Result<Scores> {
        job.into_scored().results.remove(0)
    }

    fn prefix(&self, job: &ScoreJob) -> Prefix {
        Prefix::new(job.evaluation.trunk_tokens())
    }
}

/// The job of scoring choices: a trie's evaluation, and the plan that turns it into scores.
pub struct ScoreJob {
    evaluation: EvaluationJob<AnyState>,
    plan: ScorePlan,
}

impl ScoreJob {
    fn new(context: &TaskContext, requests: &[ScoreRequest], strategy: Strategy) -> Result<Self> {
        // A choice's first token needs something before it, even if its context is empty.
        let end_token = context.end_tokens().first().copied();
        let empty_context = context.start_token().or(end_token).unwrap_or_default();
        let scorer = Scorer::new(context.tokenizer().clone(), empty_context);
        let model = context.model();
        let limits = context.limits();
        let (mut trie, plan) = scorer.prepare(model, requests, limits);
        if context.has_disk_cache() {
            // The context's last token is read, so only the state before it can serve again.
            let trunk = TrieJob::new(model, trie.clone()).map(|job| job.trunk_tokens());
            let end_of_trunk = trie.follow(Cursor::START, &trunk.unwrap_or_default());
            trie.mark(end_of_trunk);
        }
        let evaluation = EvaluationJob::of_merged(model, trie, strategy, limits, context.store())?;
        Ok(Self { evaluation, plan })
    }

    fn into_scored(self) -> Scored {
        self.plan.scored(Ok(self.evaluation.evaluation()))
    }
}

impl Job<AnyState> for ScoreJob {
    fn plan(&mut self, forest: &mut Forest<AnyState>, token_budget: usize) {
        self.evaluation.plan(forest, token_budget);
    }

    fn absorb(&mut self, output: &mut Output<AnyState>) -> Result<()> {
        self.evaluation.absorb(output)
    }

    fn is_done(&self) -> bool {
        self.evaluation.is_done()
    }

    fn demand(&self) -> usize {
        self.evaluation.demand()
    }

    fn peak_bytes(&self) -> usize {
        self.evaluation.peak_bytes()
    }

    fn cancel(&mut self) {
        self.evaluation.cancel();
    }
}
