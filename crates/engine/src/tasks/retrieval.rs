//! The tasks that embed texts and rerank documents. Both pool hidden states.

use std::sync::{Arc, OnceLock};

use furcate_core::{
    AnyState, Error, Forest, Job, Output, Result, check_request_bytes, check_request_tokens,
};
use furcate_model_qwen::Checkpoint;
use furcate_retrieval::{
    EmbedRequest, Embedder, Embedding, Pooled, Pooler, PoolingJob, RerankRequest, Reranker,
    Reranking, Sequence,
};

use super::grouping::run_in_groups;
use crate::context::TaskContext;
use crate::handle::Handle;
use crate::options::Warnings;
use crate::task::{Prefix, Task};

/// A checkpoint's recipes, each made when it is first needed.
pub(crate) struct Recipes {
    pub checkpoint: Arc<Checkpoint>,
    embedder: OnceLock<Result<Arc<Embedder>>>,
    reranker: OnceLock<Result<Arc<Reranker>>>,
}

impl Recipes {
    pub fn new(checkpoint: Arc<Checkpoint>) -> Self {
        Self {
            checkpoint,
            embedder: OnceLock::new(),
            reranker: OnceLock::new(),
        }
    }

    pub fn embedder(&self) -> Result<Arc<Embedder>> {
        let make = || self.checkpoint.embedder().map(Arc::new);
        self.embedder.get_or_init(make).clone()
    }

    pub fn reranker(&self, warnings: &Warnings) -> Result<Arc<Reranker>> {
        let make = || {
            let reranker = self.checkpoint.reranker()?;
            if self.checkpoint.is_embedder() && !self.checkpoint.is_reranker() {
                let name = self.checkpoint.short_name();
                warnings.send(&format!(
                    "{name} was trained to embed, and will rerank poorly"
                ));
            }
            Ok(Arc::new(reranker))
        };
        self.reranker.get_or_init(make).clone()
    }
}

/// What embedding and reranking have in common. It cannot be named outside this crate.
pub trait PoolingRequest: Clone + Send + Sync + 'static {
    type Recipe: Send + Sync + 'static;
    type Output: Send + 'static;

    fn recipe(context: &TaskContext) -> Result<Arc<Self::Recipe>>;
    fn pooler(recipe: &Self::Recipe) -> &Pooler;
    fn sequences(&self, recipe: &Self::Recipe, max_tokens: usize) -> Result<Vec<Sequence>>;
    fn output(&self, recipe: &Self::Recipe, pooled: Vec<Pooled>) -> Result<Self::Output>;
}

impl PoolingRequest for EmbedRequest {
    type Recipe = Embedder;
    type Output = Embedding;

    fn recipe(context: &TaskContext) -> Result<Arc<Embedder>> {
        context.embedder()
    }

    fn pooler(embedder: &Embedder) -> &Pooler {
        embedder.pooler()
    }

    fn sequences(&self, embedder: &Embedder, max_tokens: usize) -> Result<Vec<Sequence>> {
        let sequence = embedder.sequence(self)?;
        check_request_tokens(sequence.token_count(), max_tokens)?;
        Ok(vec![sequence])
    }

    fn output(&self, embedder: &Embedder, mut pooled: Vec<Pooled>) -> Result<Embedding> {
        embedder.embedding(self, pooled.remove(0))
    }
}

impl PoolingRequest for RerankRequest {
    type Recipe = Reranker;
    type Output = Reranking;

    fn recipe(context: &TaskContext) -> Result<Arc<Reranker>> {
        context.reranker()
    }

    fn pooler(reranker: &Reranker) -> &Pooler {
        reranker.pooler()
    }

    fn sequences(&self, reranker: &Reranker, max_tokens: usize) -> Result<Vec<Sequence>> {
        reranker.sequences(self, max_tokens)
    }

    fn output(&self, reranker: &Reranker, pooled: Vec<Pooled>) -> Result<Reranking> {
        reranker.reranking(self, &pooled)
    }
}

/// The task of embedding several texts. What their prompts share is computed once.
pub type EmbedBatch = RetrievalBatch<EmbedRequest>;
/// The task of reranking for several queries.
pub type RerankBatch = RetrievalBatch<RerankRequest>;

/// Several requests in one job. One that is refused gets an error among the results, and does not
/// stop the others.
#[derive(Clone, Debug)]
pub struct RetrievalBatch<R> {
    requests: Vec<R>,
    is_all_or_none: bool,
}

impl<R: PoolingRequest> RetrievalBatch<R> {
    /// Runs these requests.
    pub fn new(requests: Vec<R>) -> Self {
        Self {
            requests,
            is_all_or_none: false,
        }
    }

    /// Refuses the whole batch at its first bad request, whose index is the error's field. The limit
    /// on a request's tokens is then for all of them together.
    #[must_use]
    #[doc(hidden)]
    pub fn all_or_none(mut self) -> Self {
        self.is_all_or_none = true;
        self
    }

    /// Submits the batch, and awaits it. A failed forward pass fails the whole batch, so this then
    /// submits each request alone, and only those at fault get an error.
    pub async fn run(self, handle: &Handle) -> Vec<Result<R::Output>> {
        let batch_of = |requests: &[R]| Self::new(requests.to_vec());
        let failed = |error| vec![Err(error)];
        let parts = run_in_groups(handle, vec![&self.requests], batch_of, failed).await;
        parts.into_iter().flatten().collect()
    }
}

/// The job of any of this module's tasks.
pub struct RetrievalJob<R: PoolingRequest> {
    recipe: Arc<R::Recipe>,
    pooling: PoolingJob<AnyState>,
    /// For each request, how many sequences it has, or why it was refused.
    sequence_counts: Vec<Result<usize>>,
}

impl<R: PoolingRequest> RetrievalJob<R> {
    /// `refuse` gets each refused request's index and error. An error that it gives stops all.
    fn new(
        context: &TaskContext,
        requests: &[R],
        has_one_limit: bool,
        refuse: impl Fn(usize, &Error) -> Result<()>,
    ) -> Result<Self> {
        let recipe = R::recipe(context)?;
        let limits = context.limits();
        let checked_sequences = |request: &R| {
            let sequences = request.sequences(&recipe, limits.max_request_tokens)?;
            let longest = sequences.iter().map(Sequence::token_count).max();
            let bytes = context.model().info().state_bytes(longest.unwrap_or(0));
            check_request_bytes(bytes, limits.memory_bytes)?;
            Ok(sequences)
        };
        let mut sequences = Vec::new();
        let mut sequence_counts = Vec::new();
        let mut total_tokens = 0;
        for (index, request) in requests.iter().enumerate() {
            match checked_sequences(request) {
                Ok(own) => {
                    total_tokens += own.iter().map(Sequence::token_count).sum::<usize>();
                    sequence_counts.push(Ok(own.len()));
                    sequences.extend(own);
                }
                Err(error) => {
                    refuse(index, &error)?;
                    sequence_counts.push(Err(error));
                }
            }
            if has_one_limit {
                check_request_tokens(total_tokens, limits.max_request_tokens)?;
            }
        }
        let pooler = R::pooler(&recipe);
        Ok(Self {
            pooling: PoolingJob::new(context.model(), pooler, sequences, context.store())?,
            recipe,
            sequence_counts,
        })
    }

    fn of_one(context: &TaskContext, request: &R) -> Result<Self> {
        let has_one_limit = true;
        let requests = std::slice::from_ref(request);
        Self::new(context, requests, has_one_limit, |_, error| {
            Err(error.clone())
        })
    }

    fn prefix(&self) -> Prefix {
        Prefix::new(self.pooling.shared_prefix().to_vec())
    }

    fn into_outputs(self, requests: &[R]) -> Vec<Result<R::Output>> {
        let mut pooled = self.pooling.into_pooled().into_iter();
        let output_of = |(request, count): (&R, Result<usize>)| {
            request.output(&self.recipe, pooled.by_ref().take(count?).collect())
        };
        requests
            .iter()
            .zip(self.sequence_counts)
            .map(output_of)
            .collect()
    }
}

impl<R: PoolingRequest> Task for RetrievalBatch<R> {
    type Job = RetrievalJob<R>;
    type Output = Vec<Result<R::Output>>;

    fn start(&self, context: &TaskContext) -> Result<Self::Job> {
        let refuse = |index, error: &Error| match self.is_all_or_none {
            true => Err(error.clone().within(index)),
            false => Ok(()),
        };
        RetrievalJob::new(context, &self.requests, self.is_all_or_none, refuse)
    }

    fn finish(&self, job: Self::Job) -> Result<Self::Output> {
        Ok(job.into_outputs(&self.requests))
    }

    fn prefix(&self, job: &Self::Job) -> Prefix {
        job.prefix()
    }
}

impl<R: PoolingRequest> Task for R {
    type Job = RetrievalJob<R>;
    type Output = <R as PoolingRequest>::Output;

    fn start(&self, context: &TaskContext) -> Result<Self::Job> {
        RetrievalJob::of_one(context, self)
    }

    fn finish(&self, job: Self::Job) -> Result<<R as PoolingRequest>::Output> {
        job.into_outputs(std::slice::from_ref(self)).remove(0)
    }

    fn prefix(&self, job: &Self::Job) -> Prefix {
        job.prefix()
    }
}

impl<R: PoolingRequest> Job<AnyState> for RetrievalJob<R> {
    fn plan(&mut self, forest: &mut Forest<AnyState>, token_budget: usize) {
        self.pooling.plan(forest, token_budget);
    }

    fn absorb(&mut self, output: &mut Output<AnyState>) -> Result<()> {
        self.pooling.absorb(output)
    }

    fn is_done(&self) -> bool {
        self.pooling.is_done()
    }

    fn demand(&self) -> usize {
        self.pooling.demand()
    }

    fn peak_bytes(&self) -> usize {
        self.pooling.peak_bytes()
    }
}
