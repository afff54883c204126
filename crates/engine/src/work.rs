//! Requests of either kind as jobs, so that they can share passes.

use furcate_core::{
    Decoding, Detail, Error, ErrorKind, Forest, Input, Job, Output, Result, StateStore, Token,
    TrieJob, check_request_bytes, check_request_tokens,
};
use furcate_heads::HeadJob;
use furcate_model_qwen::QwenState;
use furcate_speculative::Speculating;
use furcate_state_cache::{Decider, Plan, Reply, Request, StateCache};

use crate::decide::Split;
use crate::{Engine, GenerateRequest, Start};

/// A request that is tokenized and checked, for [`Generator::start`](crate::Generator::start).
/// Any thread can make one, which keeps that work away from the thread that runs the model.
pub struct Work {
    pub(crate) job: Either<Decoding<QwenState>>,
    pub(crate) prompt: Unread,
}

/// The tokens that the cache could spare a request.
pub(crate) struct Unread {
    pub tokens: Vec<Token>,
    detail: Detail,
}

impl Unread {
    /// How many of them it would spare now.
    pub fn cached(&self, cache: &StateCache<QwenState>) -> usize {
        let usable = if self.detail.prompt {
            cache.predictions(&self.tokens, self.detail.top).len()
        } else {
            self.tokens.len()
        };
        cache.reusable(&self.tokens[..usable])
    }
}

pub(crate) enum Either<G> {
    Generating(Box<G>),
    Deciding(Box<Deciding>),
}

pub(crate) type Running = Either<Speculating<QwenState>>;

pub(crate) struct Deciding {
    request: Request,
    readout: Option<(TrieJob<QwenState>, Plan)>,
    heads: Option<HeadJob<QwenState>>,
    head_tokens: usize,
    /// Whether the pass under way is the readout's.
    reading: bool,
}

impl Engine {
    /// The tokens that generation would continue.
    pub fn prompt_tokens(&self, start: &Start) -> Result<Vec<Token>> {
        let tokenizer = self.checkpoint().tokenizer();
        match (start, self.checkpoint().chat_template()) {
            (Start::Prompt(prompt), _) => {
                if let Input::Text(text) = prompt {
                    self.check_text(text)?;
                }
                prompt.encode_start(tokenizer)
            }
            (Start::Chat(chat), _) if chat.messages.is_empty() => {
                Err(Error::input("there are no messages; give at least one").within("messages"))
            }
            (Start::Chat(chat), Some(template)) => {
                let prompt = template.render(tokenizer, chat)?;
                self.check_text(&prompt.to_string()).and_then(|()| tokenizer.encode(&prompt))
            }
            (Start::Chat(_), None) => Err(Error::new(
                ErrorKind::Template,
                "this model has no chat template; give it a raw prompt",
            )),
        }
    }

    /// Tokenizes and checks a request to generate.
    pub fn prepare_generation(&self, request: &GenerateRequest) -> Result<Work> {
        let (checkpoint, prompt) = (self.checkpoint(), self.prompt_tokens(&request.start)?);
        check_request_tokens(prompt.len(), self.limits().max_request_tokens)?;
        let mut stop = request.stop.clone();
        stop.end_tokens.extend(checkpoint.end_tokens());
        let job = Decoding::new(
            self.model(),
            checkpoint.tokenizer().clone(),
            prompt.clone(),
            request.sampling.clone(),
            stop,
        )?;
        check_request_bytes(job.peak_bytes(), self.limits().memory_bytes)?;
        let job =
            self.store().into_iter().fold(job.with_detail(request.detail), Decoding::with_store);
        Ok(Work {
            job: Either::Generating(job.into()),
            prompt: Unread { tokens: prompt, detail: request.detail },
        })
    }

    /// Tokenizes and checks questions about one text. They get the bits of [`decide`](Self::decide).
    pub fn prepare_decision(&self, decider: &Decider, request: &Request) -> Result<Work> {
        let (Split { readout, fitted }, mut heads) =
            (self.split(decider, request)?, self.head_job());
        let head_tokens = self.push_fitted(&mut heads, request, &fitted)?;
        let readout = readout.map(|(trie, plan)| {
            let job = TrieJob::new(self.model(), trie)?;
            Ok((self.store().into_iter().fold(job, TrieJob::with_store), plan))
        });
        let readout = readout.transpose()?;
        let tokens = readout.as_ref().map(|(job, _)| job.trunk_tokens()).unwrap_or_default();
        let deciding =
            Deciding { request: request.clone(), readout, heads, head_tokens, reading: false };
        Ok(Work {
            job: Either::Deciding(deciding.into()),
            prompt: Unread { tokens, detail: Detail::default() },
        })
    }
}

impl Deciding {
    pub fn reply(self, engine: &Engine) -> Reply {
        let name = &furcate_core::Model::info(engine.model()).name;
        let read =
            self.readout.map(|(job, plan)| plan.reply(name, job.values(), job.computed_tokens()));
        let fitted = self.heads.and_then(|job| job.answers().pop()).unwrap_or_default();
        engine.join(&self.request, read, fitted, self.head_tokens)
    }

    fn parts(&self) -> impl Iterator<Item = &dyn Job<QwenState>> {
        let readout = self.readout.iter().map(|(job, _)| job as &dyn Job<_>);
        readout.chain(self.heads.iter().map(|job| job as &dyn Job<_>))
    }

    fn current(&mut self) -> &mut dyn Job<QwenState> {
        match (&mut self.readout, &mut self.heads) {
            (Some((job, _)), _) if self.reading => job,
            (_, heads) => heads.as_mut().expect("a question has a readout or a head"),
        }
    }
}

impl Job<QwenState> for Running {
    fn plan(&mut self, forest: &mut Forest<QwenState>, token_budget: usize) {
        match self {
            Self::Generating(job) => job.plan(forest, token_budget),
            Self::Deciding(job) => {
                job.reading = job.readout.as_ref().is_some_and(|(job, _)| !job.is_done());
                job.current().plan(forest, token_budget);
            }
        }
    }

    fn absorb(&mut self, output: &mut Output<QwenState>) -> Result<()> {
        match self {
            Self::Generating(job) => job.absorb(output),
            Self::Deciding(job) => job.current().absorb(output),
        }
    }

    fn is_done(&self) -> bool {
        match self {
            Self::Generating(job) => job.is_done(),
            Self::Deciding(job) => job.parts().all(Job::is_done),
        }
    }

    fn demand(&self) -> usize {
        match self {
            Self::Generating(job) => job.demand(),
            Self::Deciding(job) => job.parts().map(Job::demand).sum(),
        }
    }

    fn peak_bytes(&self) -> usize {
        match self {
            Self::Generating(job) => job.peak_bytes(),
            Self::Deciding(job) => job.parts().map(Job::peak_bytes).max().unwrap_or(0),
        }
    }

    fn cancel(&mut self) {
        match self {
            Self::Generating(job) => job.cancel(),
            Self::Deciding(job) => job.readout.iter_mut().for_each(|(job, _)| job.cancel()),
        }
    }
}
