//! The task of generating text.

use furcate_core::{
    AnyState, Completion, Decoding, Error, Result, StopRules, Token, check_request_tokens,
};
use furcate_speculative::{Speculate, SpeculateOptions, Speculating, Speculator};
use furcate_structured::ReplyGuide;

use crate::context::TaskContext;
use crate::request::{GenerateRequest, Start};
use crate::task::{Prefix, Task};

impl Task for GenerateRequest {
    type Job = Speculating<AnyState>;
    type Output = Completion;

    fn start(&self, context: &TaskContext) -> Result<Self::Job> {
        let prompt = context.prompt_tokens(&self.start)?;
        check_request_tokens(prompt.len(), context.limits().max_request_tokens)?;
        let stop = stop_rules(self, context, prompt.len())?;
        let guide = guide(self, context, &prompt);
        let mut sampling = self.sampling.clone();
        sampling.seed.get_or_insert(context.seed());

        let model = context.model();
        let decoding = Decoding::new(model, context.tokenizer().clone(), prompt, sampling, stop)?;
        // An error in the prompt or the sampling is reported before one in the structure.
        let mut decoding = decoding.with_guide(guide?);
        if let Some(store) = context.store() {
            decoding = decoding.with_store(store);
        }
        // The batch that takes the job replaces this speculator with its own.
        let mut options = SpeculateOptions::default();
        options.policy = Speculate::Off;
        let placeholder = Speculator::from_drafters(model, Vec::new(), &options);
        let mut job = placeholder.job(decoding.with_detail(self.detail));
        if !context.cache_salt().is_empty() {
            job.make_private();
        }
        Ok(job)
    }

    fn finish(&self, job: Self::Job) -> Result<Completion> {
        Ok(job.completion().expect("the job is done"))
    }

    fn prefix(&self, job: &Self::Job) -> Prefix {
        // The last token is always computed, because its logits are needed.
        let prompt = job.decoding().tokens();
        Prefix {
            tokens: prompt[..prompt.len() - 1].to_vec(),
            detail: self.detail,
        }
    }

    fn generation(job: &mut Self::Job) -> Option<&mut Self::Job> {
        Some(job)
    }
}

/// The request's rules, completed with the model's end tokens and the memory's limit.
fn stop_rules(
    request: &GenerateRequest,
    context: &TaskContext,
    prompt_tokens: usize,
) -> Result<StopRules> {
    let mut stop = request.stop.clone();
    if stop.ignore_end_tokens && request.structure.constraint.is_some() {
        let message = "a constrained output must be able to end";
        return Err(Error::input(message).within("ignore_eos"));
    }
    stop.end_tokens.extend(context.end_tokens());
    // `max_tokens` is only a ceiling. A prompt that leaves no room is refused by the scheduler.
    let room = context.tokens_in_memory().saturating_sub(prompt_tokens);
    stop.max_tokens = stop.max_tokens.min(room.max(1));
    Ok(stop)
}

fn guide(request: &GenerateRequest, context: &TaskContext, prompt: &[Token]) -> Result<ReplyGuide> {
    let guides = context.guides();
    match (&request.start, context.chat_template()) {
        (Start::Chat(chat), Some(template)) => {
            guides.for_chat(&request.structure, chat, template, prompt)
        }
        _ => guides.for_prompt(&request.structure),
    }
}
