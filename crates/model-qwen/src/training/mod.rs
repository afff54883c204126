//! Trains one block of Qwen's MTP design on a frozen model's hidden states.

mod block;
mod learner;
mod optimiser;
mod sequence;

use std::collections::HashMap;
use std::path::Path;

use furcate_checkpoint::Tensors;
use furcate_checkpoint::files::{damaged, unreadable};
use furcate_core::random::Stream;
use furcate_core::{Error, ErrorKind, Result, Token};
use furcate_kernels::Kernels;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::Value;

use self::block::Values;
use self::learner::{AnyLearner, Learner};
pub use self::sequence::Sequence;
use crate::config::MlpConfig;
use crate::device::{Tuning, guarded, with_kernels};
use crate::fitted::{self, Description};
use crate::head::{PREFIX, REMEDY};
use crate::{Checkpoint, Device, decoder};

/// A head that is being fitted.
pub struct HeadTrainer {
    description: Description,
    learner: Box<dyn AnyLearner>,
}

impl HeadTrainer {
    /// Identifies a model as a head's file does. Quantizing while loading does not change it.
    pub fn fingerprint(checkpoint: &Checkpoint) -> Result<String> {
        checkpoint.sources.fingerprint(&checkpoint.name)
    }

    /// An unfitted head that chooses among `vocabulary`.
    pub fn new(checkpoint: &Checkpoint, vocabulary: Vec<Token>) -> Result<Self> {
        let config = &checkpoint.sources.config;
        let mlp_width = match config.last_mlp() {
            MlpConfig::Dense { width } => width,
            MlpConfig::Experts(experts) => experts.width * experts.active,
        };
        let (mut random, (_, final_norm)) = (Stream::new(0), decoder::output(&checkpoint.sources)?);
        let values = block::shapes(config, mlp_width).into_iter().map(
            |(name, shape @ [inputs, outputs])| {
                let bound = (inputs as f32).sqrt().recip();
                let values = match inputs {
                    1 if name == "norm.weight" => final_norm.clone().unwrap_or(vec![1.0; outputs]),
                    1 => vec![f32::from(name.ends_with(".weight")); outputs],
                    _ => (0..inputs * outputs)
                        .map(|_| (random.below(2001) as f32 / 1e3 - 1.0) * bound)
                        .collect(),
                };
                (name, shape, values)
            },
        );
        let description = Description {
            version: fitted::VERSION,
            model: checkpoint.name.clone(),
            fingerprint: Self::fingerprint(checkpoint)?,
            mlp_width,
            progress: Value::Null,
            vocabulary,
        };
        Self::start(checkpoint, description, values.collect())
    }

    /// Goes on from a head's file. Also returns the `progress` that was saved with it.
    pub fn open(checkpoint: &Checkpoint, path: &Path) -> Result<(Self, Value)> {
        let config = &checkpoint.sources.config;
        let description = Description::read(path)?.ok_or_else(|| {
            damaged(
                path,
                "this is no head that furcate fitted; name another file",
            )
        })?;
        description.check(path, &Self::fingerprint(checkpoint)?, config.vocab_size)?;
        let tensors = Tensors::open_under(path, PREFIX)?;
        let values = block::shapes(config, description.mlp_width)
            .into_iter()
            .map(|(name, shape)| {
                let view =
                    tensors.get_or(&format!("{PREFIX}{name}"), &stored_shape(shape), REMEDY)?;
                Ok((
                    name,
                    shape,
                    view.values().map_err(|error| unreadable(path, error))?,
                ))
            });
        let (values, progress) = (values.collect::<Result<_>>()?, description.progress.clone());
        Ok((Self::start(checkpoint, description, values)?, progress))
    }

    fn start(checkpoint: &Checkpoint, description: Description, values: Values) -> Result<Self> {
        fn on<K: Kernels>(
            kernels: &K,
            checkpoint: &Checkpoint,
            vocabulary: &[Token],
            values: Values,
        ) -> Result<Box<dyn AnyLearner>> {
            let threads = if checkpoint.device() == Device::Cpu {
                checkpoint.threads()
            } else {
                1
            };
            let device = kernels.device();
            Ok(Box::new(Learner::<K::Backend>::new(
                checkpoint,
                (device, threads),
                vocabulary,
                values,
            )?))
        }
        let learner = guarded(|| {
            let device = checkpoint.device().open(1, Tuning::default())?;
            with_kernels!(device, kernels => on(&kernels, checkpoint, &description.vocabulary, values))
        })?;
        Ok(Self {
            description,
            learner,
        })
    }

    /// The tokens that the head chooses among.
    pub fn vocabulary(&self) -> &[Token] {
        &self.description.vocabulary
    }

    /// Learns chains of `depth` drafts from one batch, and returns the first draft's mean surprise
    /// at the model's likeliest token.
    pub fn step(&mut self, batch: &[Sequence], rate: f32, depth: usize) -> Result<f32> {
        guarded(|| self.learner.step(batch, rate, depth))
    }

    /// For each of the sequence's `predicted` tokens from number `depth` on, a logit for each of the
    /// vocabulary's, as a chain's draft of that depth gives it.
    pub fn logits(&self, sequence: &Sequence, depth: usize) -> Result<Vec<f32>> {
        guarded(|| self.learner.logits(sequence, depth))
    }

    /// The contents of its file, in bf16.
    pub fn to_bytes(&self, progress: Value) -> Result<Vec<u8>> {
        let values = guarded(|| Ok(self.learner.values()))?;
        if !values
            .iter()
            .flat_map(|(.., values)| values)
            .all(|value| value.abs() < 1e6)
        {
            return Err(Error::new(
                ErrorKind::Model,
                "the weights have diverged; lower the learning rate",
            ));
        }
        let tensors = Vec::from_iter(values.into_iter().map(|(name, shape, values)| {
            let bytes = values
                .into_iter()
                .flat_map(|value| half::bf16::from_f32(value).to_le_bytes());
            (
                format!("{PREFIX}{name}"),
                stored_shape(shape),
                Vec::from_iter(bytes),
            )
        }));
        let views = tensors.iter().map(|(name, shape, bytes)| {
            (
                name,
                TensorView::new(Dtype::BF16, shape.clone(), bytes).expect("the shape fits"),
            )
        });
        let description = serde_json::to_string(&Description {
            progress,
            ..self.description.clone()
        });
        let metadata = HashMap::from([(
            fitted::KEY.to_owned(),
            description.expect("it is plain data"),
        )]);
        Ok(safetensors::serialize(views, Some(metadata)).expect("the tensors are well formed"))
    }
}

fn stored_shape([inputs, outputs]: [usize; 2]) -> Vec<usize> {
    if inputs == 1 {
        vec![outputs]
    } else {
        vec![outputs, inputs]
    }
}
