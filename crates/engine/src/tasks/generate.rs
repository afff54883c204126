use furcate_core::{AnyState, Completion, Decoding, Error, Result, check_request_tokens};
use furcate_speculative::{LookupDrafter, Speculate, SpeculateOptions, Speculating, Speculator};

use crate::context::TaskContext;
use crate::request::{GenerateRequest, Start};
use crate::task::{Prefix, Task};

impl Task for GenerateRequest {
    type Job = Speculating<AnyState>;
    type Output = Completion;

    fn start(&self, context: &TaskContext) -> Result<Self::Job> {
        let prompt = context.prompt_tokens(&self.start)?;
        check_request_tokens(prompt.len(), context.limits().max_request_tokens)?;
        let mut stop = self.stop.clone();
        stop.end_tokens.extend(context.end_tokens());
        if stop.max_tokens == usize::MAX {
            stop.max_tokens = context.room_after(prompt.len());
        }
        if stop.ignore_end_tokens && self.structure.constraint.is_some() {
            return Err(
                Error::input("a constrained output must be able to end").within("ignore_eos")
            );
        }
        let guide = match (&self.start, context.chat_template()) {
            (Start::Chat(chat), Some(template)) => {
                context
                    .guides()
                    .for_chat(&self.structure, chat, template, &prompt)
            }
            _ => context.guides().for_prompt(&self.structure),
        };
        let (model, tokenizer) = (context.model(), context.tokenizer().clone());
        let mut job = Decoding::new(model, tokenizer, prompt, self.sampling.clone(), stop)?
            .with_guide(guide?);
        if let Some(store) = context.store() {
            job = job.with_store(store);
        }
        // The batch that takes the job gives it its own drafter.
        let mut plain = SpeculateOptions::default();
        plain.policy = Speculate::Off;
        let speculator = Speculator::new(model, LookupDrafter::default(), &plain);
        Ok(speculator.job(job.with_detail(self.detail)))
    }

    fn finish(&self, job: Self::Job) -> Result<Completion> {
        Ok(job.completion().expect("the job is done"))
    }

    fn prefix(&self, job: &Self::Job) -> Prefix {
        Prefix {
            tokens: job.decoding().tokens().to_vec(),
            detail: self.detail,
        }
    }

    fn generation(job: &mut Self::Job) -> Option<&mut Self::Job> {
        Some(job)
    }
}
