use furcate_batching::{
    Evaluation, EvaluationJob, ScorePlan, ScoreRequest, Scored, Scorer, Scores, Strategy,
};
use furcate_core::{AnyState, Forest, Job, Output, Result, Trie};

use crate::context::TaskContext;
use crate::task::{Prefix, Task};

/// The log-probabilities that a trie asks for.
pub(crate) struct Evaluate(pub Trie, pub Strategy);

/// Several requests in one trie, so that what they share is computed once.
pub(crate) struct ScoreAll(pub Vec<ScoreRequest>, pub Strategy);

/// The job of scoring choices.
pub struct ScoreJob {
    job: EvaluationJob<AnyState>,
    plan: ScorePlan,
}

impl ScoreJob {
    fn new(context: &TaskContext, requests: &[ScoreRequest], strategy: Strategy) -> Result<Self> {
        let empty_context = context
            .start_token()
            .or(context.end_tokens().first().copied());
        let scorer = Scorer::new(
            context.tokenizer().clone(),
            empty_context.unwrap_or_default(),
        );
        let (model, limits) = (context.model(), context.limits());
        let (trie, plan) = scorer.prepare(model, requests, limits);
        let job = EvaluationJob::of_merged(model, trie, strategy, limits, context.store())?;
        Ok(Self { job, plan })
    }

    fn scored(self) -> Scored {
        self.plan.scored(Ok(self.job.evaluation()))
    }
}

impl Task for Evaluate {
    type Job = EvaluationJob<AnyState>;
    type Output = Evaluation;

    fn start(&self, context: &TaskContext) -> Result<Self::Job> {
        let Self(trie, strategy) = self;
        let (model, limits) = (context.model(), context.limits());
        EvaluationJob::new(model, trie.clone(), *strategy, limits, context.store())
    }

    fn finish(&self, job: Self::Job) -> Result<Evaluation> {
        Ok(job.evaluation())
    }
}

impl Task for ScoreAll {
    type Job = ScoreJob;
    type Output = Scored;

    fn start(&self, context: &TaskContext) -> Result<ScoreJob> {
        ScoreJob::new(context, &self.0, self.1)
    }

    fn finish(&self, job: ScoreJob) -> Result<Scored> {
        Ok(job.scored())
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
        job.scored().results.remove(0)
    }

    fn prefix(&self, job: &ScoreJob) -> Prefix {
        Prefix::new(job.job.trunk_tokens())
    }
}

impl Job<AnyState> for ScoreJob {
    fn plan(&mut self, forest: &mut Forest<AnyState>, token_budget: usize) {
        self.job.plan(forest, token_budget);
    }

    fn absorb(&mut self, output: &mut Output<AnyState>) -> Result<()> {
        self.job.absorb(output)
    }

    fn is_done(&self) -> bool {
        self.job.is_done()
    }

    fn demand(&self) -> usize {
        self.job.demand()
    }

    fn peak_bytes(&self) -> usize {
        self.job.peak_bytes()
    }

    fn cancel(&mut self) {
        self.job.cancel();
    }
}
