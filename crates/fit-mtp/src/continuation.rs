//! The job that continues one prompt, and keeps the hidden states that the head learns from.

use furcate_core::{
    AnyState, Decoding, Forest, Job, Model, Output, Read, ReadId, Result, Sampling, StopRules,
    Token,
};
use furcate_engine::Engine;
use furcate_model_qwen::training::Sequence;

/// Decodes, and also reads the last layer's hidden state of every token.
pub(crate) struct ContinuationJob {
    pub prompt_index: usize,
    decoding: Decoding<AnyState>,
    last_layer: usize,
    /// The hidden rows of the pass under way.
    reads: Vec<ReadId>,
    hidden: Vec<f32>,
}

impl ContinuationJob {
    /// The prompt's index is also its seed.
    pub fn new(
        engine: &Engine,
        prompt_index: usize,
        prompt: &[Token],
        temperature: f32,
        max_tokens: usize,
    ) -> Result<Self> {
        let mut sampling = Sampling::default();
        sampling.temperature = temperature;
        sampling.seed = Some(prompt_index as u64);
        let mut stop = StopRules::default();
        stop.max_tokens = max_tokens;
        stop.end_tokens = engine.checkpoint().end_tokens().to_vec();
        let tokenizer = engine.checkpoint().tokenizer().clone();
        Ok(Self {
            prompt_index,
            decoding: Decoding::new(engine.model(), tokenizer, prompt.to_vec(), sampling, stop)?,
            last_layer: engine.model().info().layers,
            reads: Vec::new(),
            hidden: Vec::new(),
        })
    }

    /// Refuses a prompt that the model cannot continue.
    pub fn check_prompt(engine: &Engine, prompt: &[Token]) -> Result<()> {
        Self::new(engine, 0, prompt, 0.0, 1)?;
        Ok(())
    }

    /// Returns `None` if the output leaves nothing to draft, or only repeats itself.
    pub fn into_sequence(self) -> Option<Sequence> {
        let completion = self.decoding.completion()?;
        if completion.tokens.len() <= 1 || completion.is_repetitive() {
            return None;
        }
        Some(Sequence {
            tokens: self.decoding.tokens().to_vec(),
            prompt_tokens: completion.prompt_tokens,
            hidden: self.hidden,
        })
    }
}

impl Job<AnyState> for ContinuationJob {
    fn plan(&mut self, forest: &mut Forest<AnyState>, token_budget: usize) {
        // A decoding without a prefix cache plans exactly one span.
        let span = self.decoding.plan_node(forest, token_budget);
        for row in 0..forest.row_count(span) {
            let read = forest.read(span, row, Read::Hidden(self.last_layer));
            self.reads.push(read);
        }
    }

    fn absorb(&mut self, output: &mut Output<AnyState>) -> Result<()> {
        for read in self.reads.drain(..) {
            self.hidden.extend(&output.reading(read).values);
        }
        self.decoding.absorb(output)
    }

    fn is_done(&self) -> bool {
        self.decoding.is_done()
    }

    fn demand(&self) -> usize {
        self.decoding.demand()
    }

    fn peak_bytes(&self) -> usize {
        self.decoding.peak_bytes()
    }
}
