use std::collections::HashSet;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use furcate_batching::{Schedule, Scheduler};
use furcate_core::random::mix;
use furcate_core::{Error, Model, Result, Token};
use furcate_engine::{Engine, GenerateRequest};
use furcate_model_qwen::training::HeadTrainer;
use serde_json::json;

use crate::continuing::Continuing;
use crate::corpus::{Corpus, Record, unwritable};
use crate::{FitOptions, FitStatus, corpus_path};

const FEWEST_PROMPTS: usize = 32;
/// One prompt in this many is held out, up to a limit that keeps evaluation quick.
const HELD_OUT_EVERY: usize = 8;
const MOST_HELD_OUT: usize = 64;
/// Held-out prompts are continued greedily, and the others at this, for variety.
const TEMPERATURE: f32 = 0.6;
const STREAMS: usize = 64;
/// The last share of training, over which the learning rate falls to zero.
const COOLING: f64 = 0.7;
const SAVE_EVERY: Duration = Duration::from_secs(60);

/// Refuses too few prompts.
pub fn check_prompts(count: usize) -> Result<()> {
    if count >= FEWEST_PROMPTS {
        return Ok(());
    }
    Err(Error::input(format!(
        "there are {count} different prompts; a fit needs {FEWEST_PROMPTS}, and a good head some thousands"
    )))
}

/// Lets the model continue `prompts`, whose own settings are ignored, and fits a head on that.
///
/// It replaces the file `head` about once a minute, and an error leaves the last one that was
/// written. `DraftHead::File` loads it.
pub fn fit(
    engine: &Engine,
    prompts: &[GenerateRequest],
    head: &Path,
    options: &FitOptions,
    observer: &mut dyn FnMut(&FitStatus),
) -> Result<FitStatus> {
    options.check()?;
    let (info, mut seen) = (engine.model().info(), HashSet::new());
    let tokens = prompts.iter().enumerate().map(|(index, prompt)| {
        let tokens = engine
            .prompt_tokens(&prompt.start)
            .and_then(|tokens| Continuing::new(engine, (0, &tokens), 0.0, 1).map(|_| tokens));
        tokens.map_err(|error| error.within(index).within("prompts"))
    });
    let mut prompts = tokens.collect::<Result<Vec<_>>>()?;
    prompts.retain(|tokens| seen.insert(tokens.clone()));
    check_prompts(prompts.len())?;
    // The budget may not reach all of them, and files are often sorted by kind.
    prompts.sort_by_cached_key(|tokens| hash(tokens));

    let checkpoint = engine.checkpoint();
    let digest = prompts.iter().map(|tokens| hash(tokens)).fold(0, mix);
    let source = json!({"model": HeadTrainer::fingerprint(checkpoint)?, "prompts": format!("{digest:016x}")});
    let resumed = (options.resume && head.exists())
        .then(|| HeadTrainer::open(checkpoint, head))
        .transpose()?;
    if resumed.is_some() && !corpus_path(head).exists() {
        return Err(Error::input(format!(
            "cannot resume without {}; restore it, or start again",
            corpus_path(head).display()
        )));
    }
    let corpus = Corpus::open(corpus_path(head), &source, info, options.resume)?;
    // A head that a new fit has yet to replace does not belong to its corpus.
    let resumed = resumed.filter(|(_, progress)| progress["corpus"] == corpus.id);
    let saved = |key: &str| {
        resumed
            .as_ref()
            .and_then(|(_, progress)| progress[key].as_u64())
            .unwrap_or(0)
    };
    let status = FitStatus {
        trained_tokens: saved("trained_tokens") as usize,
        ..FitStatus::default()
    };
    let mut fit = Fit {
        options,
        corpus,
        status,
        training: Duration::from_millis(saved("training_ms")),
        observer,
    };

    fit.continue_prompts(engine, &prompts)?;
    let mut trainer = match resumed {
        Some((trainer, _)) => trainer,
        None => HeadTrainer::new(checkpoint, fit.vocabulary(info.vocab_size))?,
    };
    fit.train(&mut trainer, |trainer, fit| {
        let progress = json!({
            "corpus": fit.corpus.id,
            "training_ms": fit.training.as_millis() as u64,
            "trained_tokens": fit.status.trained_tokens,
            "held_out_acceptance": fit.status.acceptance,
        });
        replace(head, &trainer.to_bytes(progress)?)
    })?;
    Ok(fit.status)
}

struct Fit<'a> {
    options: &'a FitOptions,
    corpus: Corpus,
    status: FitStatus,
    /// The time that training has taken.
    training: Duration,
    observer: &'a mut dyn FnMut(&FitStatus),
}

impl Fit<'_> {
    fn continue_prompts(&mut self, engine: &Engine, prompts: &[Vec<Token>]) -> Result<()> {
        let done: HashSet<usize> = self
            .corpus
            .records
            .iter()
            .map(|record| record.prompt)
            .collect();
        let mut waiting = (0..prompts.len()).filter(|index| !done.contains(index));
        let mut limits = engine.limits().clone();
        limits.batch_size = STREAMS;
        let mut scheduler = Scheduler::new(engine.model().clone(), Schedule::Continuous, limits);
        let (start, before, mut last) = (Instant::now(), self.corpus.elapsed, Instant::now());
        loop {
            while scheduler.has_room()
                && before + start.elapsed() < self.options.budget / 2
                && let Some(index) = waiting.next()
            {
                let temperature = if is_held_out(index) { 0.0 } else { TEMPERATURE };
                scheduler.submit(Continuing::new(
                    engine,
                    (index, &prompts[index]),
                    temperature,
                    self.options.max_tokens,
                )?)?;
            }
            for (_, job) in scheduler.step() {
                let (job, took) = (job?, std::mem::replace(&mut last, Instant::now()).elapsed());
                self.corpus.push(job.prompt, job.sequence(), took)?;
            }
            let records = &self.corpus.records;
            (self.status.prompts, self.status.generated_tokens) = (
                records.len(),
                records.iter().map(|record| record.output().len()).sum(),
            );
            self.status.elapsed = before + start.elapsed() + self.training;
            (self.observer)(&self.status);
            if scheduler.is_idle()
                && (before + start.elapsed() >= self.options.budget / 2
                    || waiting.clone().next().is_none())
            {
                return Ok(());
            }
        }
    }

    fn records(&self, held_out: bool) -> Vec<usize> {
        let wanted =
            |record: &Record| is_held_out(record.prompt) == held_out && !record.output().is_empty();
        (0..self.corpus.records.len())
            .filter(|&index| wanted(&self.corpus.records[index]))
            .collect()
    }

    /// The commonest tokens of the output, and then the lowest ids.
    fn vocabulary(&self, vocab_size: usize) -> Vec<Token> {
        let mut counts = vec![0usize; vocab_size];
        for index in self.records(false) {
            self.corpus.records[index]
                .output()
                .iter()
                .for_each(|&token| counts[token as usize] += 1);
        }
        let mut tokens = Vec::from_iter(0..vocab_size as Token);
        tokens.sort_by_key(|&token| std::cmp::Reverse(counts[token as usize]));
        tokens.truncate(self.options.vocabulary);
        tokens
    }

    fn train(
        &mut self,
        trainer: &mut HeadTrainer,
        save: impl Fn(&HeadTrainer, &Self) -> Result<()>,
    ) -> Result<()> {
        let records = self.records(false);
        let epoch: usize = records
            .iter()
            .map(|&index| self.corpus.records[index].output().len() - 1)
            .sum();
        if epoch == 0 {
            return Err(Error::input(
                "the model's outputs are empty or only repeat themselves, or the time was too short; give other prompts, or more time",
            ));
        }
        let budget = self
            .options
            .budget
            .saturating_sub(self.corpus.elapsed)
            .max(self.options.budget / 4);
        let key = self.status.trained_tokens as u64;
        let mut order = (0..).flat_map(|round| {
            let mut shuffled = records.clone();
            shuffled.sort_by_key(|&index| mix(mix(key, round), index as u64));
            shuffled
        });
        let (start, before, mut saved) = (Instant::now(), self.training, Instant::now());
        loop {
            let by_tokens =
                self.status.trained_tokens as f64 / (epoch as f64 * self.options.epochs as f64);
            let left = 1.0 - by_tokens.max(self.training.div_duration_f64(budget));
            if left <= 0.0 || saved.elapsed() > SAVE_EVERY {
                self.evaluate(trainer)?;
                save(trainer, self)?;
                saved = Instant::now();
            }
            self.status.elapsed = self.corpus.elapsed + self.training;
            (self.observer)(&self.status);
            if left <= 0.0 {
                return Ok(());
            }
            let (mut batch, mut tokens) = (Vec::new(), 0);
            while tokens < self.options.batch_tokens.min(epoch)
                && let Some(index) = order.next()
            {
                let sequence = self.corpus.sequence(&self.corpus.records[index])?;
                tokens += sequence.predicted().len();
                batch.push(sequence);
            }
            let rate = self.options.learning_rate * (left / COOLING).min(1.0) as f32;
            self.status.loss = Some(trainer.step(&batch, rate, self.options.depth)?);
            (self.status.trained_tokens, self.training) = (
                self.status.trained_tokens + tokens,
                before + start.elapsed(),
            );
        }
    }

    fn evaluate(&mut self, trainer: &HeadTrainer) -> Result<()> {
        let (vocabulary, mut right, mut drafts) = (trainer.vocabulary(), 0, 0);
        for index in self.records(true) {
            let sequence = self.corpus.sequence(&self.corpus.records[index])?;
            for (logits, token) in trainer
                .logits(&sequence, 1)?
                .chunks(vocabulary.len())
                .zip(sequence.predicted())
            {
                let best = logits
                    .iter()
                    .zip(vocabulary)
                    .max_by(|a, b| a.0.total_cmp(b.0));
                (right, drafts) = (
                    right + usize::from(best.is_some_and(|(_, own)| own == token)),
                    drafts + 1,
                );
            }
        }
        (self.status.acceptance, self.status.held_out_tokens) =
            ((drafts > 0).then(|| right as f64 / drafts as f64), drafts);
        Ok(())
    }
}

fn is_held_out(prompt: usize) -> bool {
    prompt.is_multiple_of(HELD_OUT_EVERY) && prompt < HELD_OUT_EVERY * MOST_HELD_OUT
}

fn hash(tokens: &[Token]) -> u64 {
    tokens.iter().copied().map(u64::from).fold(0, mix)
}

/// Leaves the old file or the new one, whatever happens.
fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let folder = path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty());
        // A plain new file, unlike tempfile's own, has the user's usual permissions.
        let mut file = tempfile::Builder::new()
            .make_in(folder.unwrap_or(Path::new(".")), |path| {
                std::fs::File::create_new(path)
            })?;
        file.write_all(bytes)
            .and_then(|()| file.as_file().sync_all())?;
        Ok(file.persist(path).map(drop)?)
    };
    write().map_err(|error| unwritable(path, &error))
}
