//! Trains an MTP head of Qwen's design on a frozen model's hidden states.

mod head;
mod learner;
mod muon;
mod parameters;
mod sequence;

use std::path::Path;

use furcate_checkpoint::files::damaged;
use furcate_core::{Result, Token};
use furcate_kernels::BurnKernels;
use serde_json::Value;

use self::learner::{AnyLearner, Learner};
use self::parameters::Parameter;
pub use self::sequence::Sequence;
use crate::checkpoint::Checkpoint;
use crate::config::MlpConfig;
use crate::decoder::final_norm_weight;
use crate::device::{Device, KernelOptions, catch_device_failure, with_kernels};
use crate::mtp::fitted::{FORMAT_VERSION, FittedHeadInfo};

/// A head that is being fitted.
pub struct HeadTrainer {
    info: FittedHeadInfo,
    learner: Box<dyn AnyLearner>,
}

impl HeadTrainer {
    /// Identifies a model as a head's file does. Quantizing while loading does not change it.
    pub fn fingerprint(checkpoint: &Checkpoint) -> Result<String> {
        checkpoint
            .sources
            .fingerprint(&checkpoint.name, checkpoint.sources.default_adapter)
    }

    /// An unfitted head that chooses among `vocabulary`.
    pub fn new(checkpoint: &Checkpoint, vocabulary: Vec<Token>) -> Result<Self> {
        let config = &checkpoint.sources.config;
        let mlp_width = match config.last_mlp() {
            MlpConfig::Dense { width } => width,
            MlpConfig::Experts(experts) => experts.width * experts.active,
        };
        let final_norm = final_norm_weight(&checkpoint.sources)?;
        let info = FittedHeadInfo {
            version: FORMAT_VERSION,
            model: checkpoint.name.clone(),
            fingerprint: Self::fingerprint(checkpoint)?,
            mlp_width,
            progress: Value::Null,
            vocabulary,
        };
        Self::start(
            checkpoint,
            info,
            parameters::initial(config, mlp_width, final_norm),
        )
    }

    /// Goes on from a head's file. Also returns the `progress` that was saved with it.
    pub fn open(checkpoint: &Checkpoint, path: &Path) -> Result<(Self, Value)> {
        let config = &checkpoint.sources.config;
        let Some(info) = FittedHeadInfo::read(path)? else {
            return Err(damaged(
                path,
                "this is no head that furcate fitted; name another file",
            ));
        };
        info.check(path, &Self::fingerprint(checkpoint)?, config.vocab_size)?;
        let parameters = parameters::read(path, config, info.mlp_width)?;
        let progress = info.progress.clone();
        Ok((Self::start(checkpoint, info, parameters)?, progress))
    }

    fn start(
        checkpoint: &Checkpoint,
        info: FittedHeadInfo,
        parameters: Vec<Parameter>,
    ) -> Result<Self> {
        let learner = catch_device_failure(|| {
            // Burn does the arithmetic, so the kernels only name the device and need no thread pool.
            let backend = checkpoint.device().open(1, KernelOptions::default())?;
            with_kernels!(backend, kernels => new_learner(&kernels, checkpoint, &info.vocabulary, parameters))
        })?;
        Ok(Self { info, learner })
    }

    /// The tokens that the head chooses among.
    pub fn vocabulary(&self) -> &[Token] {
        &self.info.vocabulary
    }

    /// Learns chains of `depth` drafts from one batch, and returns the first draft's mean negative
    /// log-probability of the model's likeliest token.
    pub fn step(&mut self, batch: &[Sequence], learning_rate: f32, depth: usize) -> Result<f32> {
        catch_device_failure(|| self.learner.step(batch, learning_rate, depth))
    }

    /// For each of the sequence's `predicted` tokens from number `depth` on, a logit for each of the
    /// vocabulary's, as a chain's draft of that depth gives it.
    pub fn logits(&self, sequence: &Sequence, depth: usize) -> Result<Vec<f32>> {
        catch_device_failure(|| self.learner.logits(sequence, depth))
    }

    /// The contents of its file, in bf16.
    pub fn to_bytes(&self, progress: Value) -> Result<Vec<u8>> {
        let parameters = catch_device_failure(|| Ok(self.learner.parameters()))?;
        let info = FittedHeadInfo {
            progress,
            ..self.info.clone()
        };
        parameters::serialize(&parameters, &info)
    }
}

/// This is the only place that instantiates Burn's autodiff, which is slow to compile. It is private
/// and reached through no generic function, so that no crate that uses this one compiles it again.
fn new_learner<K: BurnKernels>(
    kernels: &K,
    checkpoint: &Checkpoint,
    vocabulary: &[Token],
    parameters: Vec<Parameter>,
) -> Result<Box<dyn AnyLearner>> {
    let threads = if checkpoint.device() == Device::Cpu {
        checkpoint.threads()
    } else {
        1
    };
    let learner = Learner::<K::Backend>::new(
        &checkpoint.sources,
        kernels.device(),
        threads,
        vocabulary,
        parameters,
    )?;
    Ok(Box::new(learner))
}
