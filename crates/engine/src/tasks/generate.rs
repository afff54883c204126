use furcate_core::{AnyState, Completion, Decoding, Result, check_request_tokens};
use furcate_speculative::{LookupDrafter, Speculate, SpeculateOptions, Speculating, Speculator};

use crate::context::TaskContext;
use crate::request::GenerateRequest;
use crate::task::{Prefix, Task};

impl Task for GenerateRequest {
    type Job = Speculating<AnyState>;
    type Output = Completion;

    fn start(&self, context: &TaskContext) -> Result<Self::Job> {
        let prompt = context.prompt_tokens(&self.start)?;
        check_request_tokens(prompt.len(), context.limits().max_request_tokens)?;
        let mut stop = self.stop.clone();
        stop.end_tokens.extend(context.end_tokens());
        let (model, tokenizer) = (context.model(), context.tokenizer().clone());
        let mut job = Decoding::new(model, tokenizer, prompt, self.sampling.clone(), stop)?;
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
        Prefix { tokens: job.decoding().tokens().to_vec(), detail: self.detail }
    }

    fn generation(job: &mut Self::Job) -> Option<&mut Self::Job> {
        Some(job)
    }
}
