use furcate_core::{
    Decoding, Forest, Job, Model, Output, Read, ReadId, Result, Sampling, StopRules, Token,
};
use furcate_engine::{Engine, QwenState};
use furcate_model_qwen::training::Sequence;

/// The job of continuing one prompt, which also reads the last hidden state of every token.
pub(crate) struct Continuing {
    pub prompt: usize,
    decoding: Decoding<QwenState>,
    layer: usize,
    reads: Vec<ReadId>,
    hidden: Vec<f32>,
}

impl Continuing {
    pub fn new(
        engine: &Engine,
        (prompt, tokens): (usize, &[Token]),
        temperature: f32,
        max_tokens: usize,
    ) -> Result<Self> {
        let (mut sampling, mut stop, checkpoint) = (
            Sampling::default(),
            StopRules::default(),
            engine.checkpoint(),
        );
        (sampling.temperature, sampling.seed) = (temperature, prompt as u64);
        (stop.max_tokens, stop.end_tokens) = (max_tokens, checkpoint.end_tokens().to_vec());
        let decoding = Decoding::new(
            engine.model(),
            checkpoint.tokenizer().clone(),
            tokens.to_vec(),
            sampling,
            stop,
        )?;
        Ok(Self {
            prompt,
            decoding,
            layer: engine.model().info().layers,
            reads: Vec::new(),
            hidden: Vec::new(),
        })
    }

    /// `None` if the output leaves nothing to draft, or only repeats itself.
    pub fn sequence(self) -> Option<Sequence> {
        let completion = self
            .decoding
            .completion()
            .filter(|done| done.tokens.len() > 1 && !done.is_repetitive())?;
        Some(Sequence {
            tokens: self.decoding.tokens().to_vec(),
            prompt_tokens: completion.prompt_tokens,
            hidden: self.hidden,
        })
    }
}

impl Job<QwenState> for Continuing {
    fn plan(&mut self, forest: &mut Forest<QwenState>, token_budget: usize) {
        // Without a store, what is planned is one span.
        let before = forest.token_count();
        let span = self.decoding.plan_node(forest, token_budget);
        for row in 0..forest.token_count() - before {
            self.reads
                .push(forest.read(span, row, Read::Hidden(self.layer)));
        }
    }

    fn absorb(&mut self, output: &mut Output<QwenState>) -> Result<()> {
        self.hidden.extend(
            self.reads
                .drain(..)
                .flat_map(|id| &output.reading(id).values),
        );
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
