use furcate_batching::Strategy;
use furcate_core::{
    Job, Model, Result, Trie, TrieJob, check_request_bytes, check_request_tokens, run,
};
use furcate_heads::{Example, FitProgress, Fitted, HeadJob, Heads};
use furcate_model_qwen::QwenState;
use furcate_state_cache::{Answer, DecideOptions, Decider, Plan, Question, Reply, Request};

use crate::Engine;

/// A request, checked and split between the readout and the heads.
pub(crate) struct Split {
    pub readout: Option<(Trie, Plan)>,
    /// The questions that have heads.
    pub fitted: Vec<Question>,
}

impl Engine {
    /// Compiles the prompts for [`decide`](Self::decide). Make one, and use it for every request.
    pub fn decider(&self, options: &DecideOptions) -> Result<Decider> {
        let (mut options, checkpoint) = (options.clone(), self.checkpoint());
        options.max_request_tokens =
            options.max_request_tokens.min(self.limits().max_request_tokens);
        Decider::new(checkpoint.tokenizer().clone(), checkpoint.chat_template(), &options)
    }

    /// Answers questions about one text. [`Strategy::Shared`] reads the text once, and the others
    /// recompute it for each prompt, to the same bits.
    pub fn decide(
        &self,
        decider: &Decider,
        request: &Request,
        strategy: Strategy,
    ) -> Result<Reply> {
        self.decide_all(decider, std::slice::from_ref(request), strategy).remove(0)
    }

    /// Answers several requests in shared passes. A bad one fails alone. Tokens that they share
    /// count as computed for the first, and their texts do not enter the cache.
    pub fn decide_all(
        &self,
        decider: &Decider,
        requests: &[Request],
        strategy: Strategy,
    ) -> Vec<Result<Reply>> {
        let (mut merged, mut heads) = (Trie::new(), self.head_job());
        let planned = requests.iter().map(|request| {
            let Split { readout, fitted } = self.split(decider, request)?;
            let head_tokens = self.push_fitted(&mut heads, request, &fitted)?;
            let before = merged.token_count();
            let readout = readout.map(|(trie, plan)| {
                if requests.len() > 1 {
                    return (merged.merge(&trie), plan);
                }
                merged = trie;
                (0..merged.slot_count(), plan)
            });
            Ok((readout, merged.token_count() - before, head_tokens))
        });
        let planned: Vec<Result<_>> = planned.collect();

        // Each request fits alone, and they are computed one after another.
        let (size, shared) = (merged.token_count(), strategy == Strategy::Shared);
        let engine = self.with_limits(|limits| {
            limits.memory_bytes = if shared { usize::MAX } else { limits.memory_bytes }
        });
        let done = engine.evaluate(merged, strategy).and_then(|evaluation| {
            heads
                .iter_mut()
                .try_for_each(|job| run(self.model(), job, self.limits().pass_tokens).map(drop))?;
            Ok(evaluation)
        });
        let mut fitted =
            heads.filter(|_| done.is_ok()).map(|job| job.answers()).unwrap_or_default().into_iter();
        // What the cache saved, or recomputation added, goes to the first request that can take it.
        let mut correction =
            done.as_ref().map_or(0, |done| done.usage.tokens as isize - size as isize);
        let replies = planned.into_iter().zip(requests).map(|(planned, request)| {
            let ((readout, tokens, head_tokens), values) =
                (planned?, &done.as_ref().map_err(Clone::clone)?.values);
            let computed = tokens.saturating_add_signed(correction);
            correction -= computed as isize - tokens as isize;
            let read = readout.map(|(slots, plan)| {
                plan.reply(&self.model().info().name, &values[slots], computed)
            });
            let fitted = if head_tokens > 0 { fitted.next() } else { None };
            Ok(self.join(request, read, fitted.unwrap_or_default(), head_tokens))
        });
        replies.collect()
    }

    /// Fits a linear head for each question on the model's hidden states.
    pub fn fit_heads(
        &self,
        questions: &[Question],
        examples: &[Example],
        progress: &mut dyn FnMut(FitProgress),
    ) -> Result<Fitted> {
        let checkpoint = self.checkpoint();
        furcate_heads::fit(
            self.model(),
            (checkpoint.tokenizer(), checkpoint.chat_template()),
            &checkpoint.fingerprint()?,
            questions,
            examples,
            progress,
        )
    }

    /// The same model and cache, answering with `heads` the questions that they were fitted on.
    /// Heads of another model are refused.
    pub fn with_heads(&self, heads: Heads) -> Result<Self> {
        heads.check(self.model().info(), &self.checkpoint().fingerprint()?)?;
        let mut engine = self.clone();
        engine.heads = Some(heads);
        Ok(engine)
    }

    pub(crate) fn head_job(&self) -> Option<HeadJob<QwenState>> {
        self.heads.as_ref().map(|heads| heads.job(self.model(), self.checkpoint().tokenizer()))
    }

    pub(crate) fn split(&self, decider: &Decider, request: &Request) -> Result<Split> {
        request.check()?;
        self.check_text(&request.state).map_err(|error| error.within("state"))?;
        for question in &request.questions {
            let options = question
                .options
                .iter()
                .flat_map(|option| [&option.name].into_iter().chain(&option.description));
            let checked =
                options.chain([&question.instructions]).try_for_each(|text| self.check_text(text));
            checked.map_err(|error| error.within(&question.id).within("questions"))?;
        }
        let (mut rest, mut fitted) = (request.clone(), Vec::new());
        for question in std::mem::take(&mut rest.questions) {
            let covered = self.heads.as_ref().map_or(Ok(false), |heads| heads.covers(&question))?;
            if covered { &mut fitted } else { &mut rest.questions }.push(question);
        }
        let readout = (!rest.questions.is_empty())
            .then(|| decider.prepare(self.model().info(), &rest))
            .transpose()?;
        if let Some((trie, _)) = &readout {
            check_request_bytes(
                TrieJob::new(self.model(), trie.clone())?.peak_bytes(),
                self.limits().memory_bytes,
            )?;
        }
        Ok(Split { readout, fitted })
    }

    /// Adds a request's `fitted` questions to the job, and returns the tokens that they take.
    pub(crate) fn push_fitted(
        &self,
        job: &mut Option<HeadJob<QwenState>>,
        request: &Request,
        fitted: &[Question],
    ) -> Result<usize> {
        let Some((job, mut alone)) =
            job.as_mut().zip(self.head_job()).filter(|_| !fitted.is_empty())
        else {
            return Ok(0);
        };
        check_request_tokens(
            alone.push(&request.state, fitted).map_err(|error| error.within("state"))?,
            self.limits().max_request_tokens,
        )?;
        check_request_bytes(alone.peak_bytes(), self.limits().memory_bytes)?;
        job.push(&request.state, fitted)
    }

    /// One reply, with the answers in the order of the questions.
    pub(crate) fn join(
        &self,
        request: &Request,
        read: Option<Reply>,
        fitted: Vec<Answer>,
        head_tokens: usize,
    ) -> Reply {
        let mut reply = read.unwrap_or_else(|| Reply::new(&self.model().info().name, Vec::new()));
        reply.id.clone_from(&request.id);
        reply.answers.extend(fitted);
        reply.answers.sort_by_cached_key(|answer| {
            request.questions.iter().position(|question| question.id == answer.question.id)
        });
        (reply.input_tokens, reply.computed_tokens) =
            (reply.input_tokens + head_tokens, reply.computed_tokens + head_tokens);
        reply
    }
}
