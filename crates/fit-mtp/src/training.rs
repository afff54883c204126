//! The second phase of a fit: trains the head on the corpus, and saves it as it goes.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use furcate_core::random::mix;
use furcate_core::{Error, Result, Token};
use furcate_model_qwen::training::HeadTrainer;
use serde_json::json;

use crate::corpus::{Corpus, write_error};
use crate::options::{FitOptions, FitStatus};

/// The learning rate falls to zero over this last share of training.
const DECAY_SHARE: f64 = 0.7;
const SAVE_EVERY: Duration = Duration::from_secs(60);

pub(crate) struct Training<'a> {
    pub trainer: HeadTrainer,
    pub corpus: &'a Corpus,
    pub options: &'a FitOptions,
    pub head_path: &'a Path,
    pub status: FitStatus,
    /// The time that training has taken, including the runs that this one resumes.
    pub elapsed: Duration,
}

/// The tokens that a new head chooses among: the commonest of the outputs, then the lowest ids.
pub(crate) fn draft_vocabulary(
    corpus: &Corpus,
    vocab_size: usize,
    max_tokens: usize,
) -> Vec<Token> {
    let mut counts = vec![0usize; vocab_size];
    for record in corpus
        .records
        .iter()
        .filter(|record| record.is_for_training())
    {
        for &token in record.output() {
            counts[token as usize] += 1;
        }
    }
    let mut tokens: Vec<Token> = (0..vocab_size as Token).collect();
    tokens.sort_by_key(|&token| Reverse(counts[token as usize]));
    tokens.truncate(max_tokens);
    tokens
}

impl Training<'_> {
    /// Trains until the epochs or the time run out, whichever comes first.
    pub fn run(mut self, observer: &mut dyn FnMut(&FitStatus)) -> Result<FitStatus> {
        let records = &self.corpus.records;
        let mut indices: Vec<usize> = (0..records.len()).collect();
        indices.retain(|&index| records[index].is_for_training());
        // The first token of an output comes from the model's prefill, and is never drafted.
        let epoch_tokens: usize = indices
            .iter()
            .map(|&index| records[index].output().len() - 1)
            .sum();
        if epoch_tokens == 0 {
            return Err(Error::input(
                "the model's outputs are empty or only repeat themselves, or the time was too \
                 short; give other prompts, or more time",
            ));
        }
        let token_budget = epoch_tokens as f64 * self.options.epochs as f64;
        // Training gets a quarter of the time even if generation overran its half.
        let time_left = self.options.budget.saturating_sub(self.corpus.elapsed);
        let time_budget = time_left.max(self.options.budget / 4);
        let batch_tokens = self.options.batch_tokens.min(epoch_tokens);
        let mut order = shuffled_epochs(&indices, self.status.trained_tokens as u64);

        let elapsed_before = self.elapsed;
        let start = Instant::now();
        let mut last_save = start;
        loop {
            let share_of_tokens = self.status.trained_tokens as f64 / token_budget;
            let share_of_time = self.elapsed.div_duration_f64(time_budget);
            let share_left = 1.0 - share_of_tokens.max(share_of_time);
            let is_done = share_left <= 0.0;
            if is_done || last_save.elapsed() > SAVE_EVERY {
                self.evaluate()?;
                self.save()?;
                last_save = Instant::now();
            }
            self.status.elapsed = self.corpus.elapsed + self.elapsed;
            observer(&self.status);
            if is_done {
                return Ok(self.status);
            }
            let decay = (share_left / DECAY_SHARE).min(1.0) as f32;
            self.step(&mut order, batch_tokens, self.options.learning_rate * decay)?;
            self.elapsed = elapsed_before + start.elapsed();
        }
    }

    /// Takes one step of the optimiser, on the next records of `order`.
    fn step(
        &mut self,
        order: &mut impl Iterator<Item = usize>,
        batch_tokens: usize,
        learning_rate: f32,
    ) -> Result<()> {
        let mut batch = Vec::new();
        let mut tokens = 0;
        while tokens < batch_tokens
            && let Some(index) = order.next()
        {
            let sequence = self.corpus.load(&self.corpus.records[index])?;
            tokens += sequence.predicted().len();
            batch.push(sequence);
        }
        self.status.loss = Some(
            self.trainer
                .step(&batch, learning_rate, self.options.depth)?,
        );
        self.status.trained_tokens += tokens;
        Ok(())
    }

    /// Measures the acceptance rate of the head's first draft on the held-out prompts.
    fn evaluate(&mut self) -> Result<()> {
        let vocabulary = self.trainer.vocabulary();
        let mut drafted = 0;
        let mut accepted = 0;
        for record in self
            .corpus
            .records
            .iter()
            .filter(|record| record.is_for_evaluation())
        {
            let sequence = self.corpus.load(record)?;
            let logits = self.trainer.logits(&sequence, 1)?;
            for (row, target) in logits.chunks(vocabulary.len()).zip(sequence.predicted()) {
                let best = row
                    .iter()
                    .zip(vocabulary)
                    .max_by(|(a, _), (b, _)| a.total_cmp(b));
                drafted += 1;
                if best.is_some_and(|(_, token)| token == target) {
                    accepted += 1;
                }
            }
        }
        self.status.acceptance = (drafted > 0).then(|| accepted as f64 / drafted as f64);
        self.status.held_out_tokens = drafted;
        Ok(())
    }

    fn save(&self) -> Result<()> {
        let progress = json!({
            "corpus": self.corpus.id,
            "training_ms": self.elapsed.as_millis() as u64,
            "trained_tokens": self.status.trained_tokens,
            "held_out_acceptance": self.status.acceptance,
        });
        let bytes = self.trainer.to_bytes(progress)?;
        replace_atomically(self.head_path, &bytes)
            .map_err(|error| write_error(self.head_path, &error))
    }
}

/// `indices` without end, in a new order for each epoch.
fn shuffled_epochs(indices: &[usize], seed: u64) -> impl Iterator<Item = usize> {
    (0..).flat_map(move |epoch| {
        let mut shuffled = indices.to_vec();
        shuffled.sort_by_key(|&index| mix(mix(seed, epoch), index as u64));
        shuffled
    })
}

/// Leaves either the old file or the new one, whatever happens.
fn replace_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = match path.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    };
    // A plain new file, unlike tempfile's own, has the user's usual permissions.
    let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
