//! The loss of a head, its gradient over a batch, and one step of training.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};

use burn_autodiff::Autodiff;
use burn_tensor::activation::softmax;
use burn_tensor::backend::Backend;
use burn_tensor::{ElementConversion, Tensor};
use furcate_checkpoint::View;
use furcate_checkpoint::files::unreadable;
use furcate_core::{Error, ErrorKind, Result, Token};
use furcate_kernels::{MatrixSource, SelectedRows, to_host};

use super::head::{Rows, TrainableHead, Weights, rms_norm, upload};
use super::muon;
use super::parameters::Parameter;
use super::sequence::Sequence;
use crate::config::Config;
use crate::decoder::{final_norm_weight, lm_head_view};
use crate::sources::Sources;
use crate::tensor_names::EMBEDDING;

/// How much the distance to the model's next hidden row counts, beside the divergence from its
/// prediction. It matters because a deeper draft takes the head's row in place of the model's.
const DISTANCE_WEIGHT: f32 = 2.0;
/// How much a draft counts beside the one before it, without which it is of no use.
const DEPTH_DISCOUNT: f32 = 0.7;
/// Keeps the logarithm of a probability finite.
const PROBABILITY_FLOOR: f32 = 1e-30;
/// Keeps a dimension that hardly varies from dominating the distance.
const VARIANCE_FLOOR: f32 = 1e-3;

/// A [`Learner`] on any back end.
pub(super) trait AnyLearner: Send {
    fn step(&mut self, batch: &[Sequence], learning_rate: f32, depth: usize) -> Result<f32>;
    fn logits(&self, sequence: &Sequence, depth: usize) -> Result<Vec<f32>>;
    fn parameters(&self) -> Vec<Parameter>;
}

pub(super) struct Learner<B: Backend> {
    config: Config,
    device: B::Device,
    threads: usize,
    embedding: View,
    /// The LM head's rows for the head's vocabulary.
    lm_head: Rows<B>,
    /// A model with several residual streams has none, and its hidden states come already mixed.
    final_norm: Option<Rows<B>>,
    weights: Weights<B>,
    momenta: Weights<B>,
}

/// One sequence, as the head sees it.
struct Example<B: Backend> {
    /// The model's final rows.
    hidden: Rows<B>,
    /// The embedding of the token after each of those.
    embedded: Rows<B>,
    /// The model's final rows that the first drafts should equal.
    targets: Rows<B>,
}

/// The first draft's loss and the gradient of all drafts' losses, summed over some sequences.
#[derive(Default)]
struct Gradient<B: Backend> {
    loss: f32,
    by_weight: Weights<B>,
}

impl<B: Backend> Gradient<B> {
    fn add(&mut self, other: Self) {
        self.loss += other.loss;
        for (name, gradient) in other.by_weight {
            let sum = match self.by_weight.remove(&name) {
                Some(sum) => sum + gradient,
                None => gradient,
            };
            self.by_weight.insert(name, sum);
        }
    }
}

impl<B: Backend> Learner<B> {
    pub fn new(
        sources: &Sources,
        device: B::Device,
        threads: usize,
        vocabulary: &[Token],
        parameters: Vec<Parameter>,
    ) -> Result<Self> {
        let config = sources.config.clone();
        let hidden_size = config.hidden_size;
        let mut weights = Weights::new();
        for Parameter {
            name,
            inputs,
            outputs,
            values,
        } in parameters
        {
            let transposed = upload::<B>(values, inputs, &device).transpose();
            // Flattening it makes the transposed matrix contiguous in memory.
            let weight = transposed
                .reshape([inputs * outputs])
                .reshape([inputs, outputs]);
            weights.insert(name, weight);
        }
        Ok(Self {
            embedding: sources
                .tensors
                .get(EMBEDDING, &[config.vocab_size, hidden_size])?,
            lm_head: upload(
                read_rows(&lm_head_view(sources)?, vocabulary)?,
                hidden_size,
                &device,
            ),
            final_norm: final_norm_weight(sources)?
                .map(|weight| upload(weight, hidden_size, &device)),
            weights,
            momenta: Weights::new(),
            config,
            device,
            threads,
        })
    }

    fn example(&self, sequence: &Sequence) -> Result<Example<B>> {
        let hidden_size = self.config.hidden_size;
        // A row needs the token after it as an input, and the one after that to predict.
        let count = sequence.tokens.len() - 2;
        let mut hidden = upload(sequence.hidden.clone(), hidden_size, &self.device);
        if let Some(weight) = &self.final_norm {
            hidden = rms_norm(hidden, weight.clone(), self.config.epsilon);
        }
        let embedded = read_rows(&self.embedding, &sequence.tokens[1..=count])?;
        Ok(Example {
            embedded: upload(embedded, hidden_size, &self.device),
            hidden: hidden.clone().narrow(0, 0, count),
            targets: hidden.narrow(0, sequence.prompt_tokens, sequence.predicted().len()),
        })
    }

    fn project_to_vocabulary(&self, rows: Rows<B>) -> Rows<B> {
        rows.matmul(self.lm_head.clone().transpose())
    }

    fn gradient(&self, sequence: &Sequence, depth: usize) -> Result<Gradient<B>> {
        let Example {
            hidden,
            embedded,
            targets,
        } = self.example(sequence)?;
        let mut tracked = Weights::<Autodiff<B>>::new();
        for (name, weight) in &self.weights {
            tracked.insert(
                name.clone(),
                Tensor::from_inner(weight.clone()).require_grad(),
            );
        }
        let head = TrainableHead {
            config: &self.config,
            weights: &tracked,
        };
        let drafts = head.draft_chains(
            Tensor::from_inner(embedded),
            Tensor::from_inner(hidden),
            sequence.prompt_tokens - 1,
            depth,
        );

        let variance = (targets.clone() * targets.clone()).mean_dim(0) + VARIANCE_FLOOR;
        let mut first_draft_loss = None;
        let mut terms = Vec::new();
        for (level, drafted) in drafts.into_iter().enumerate() {
            let rows = drafted.clone().inner();
            let [row_count, _] = rows.dims();
            let target_rows = targets.clone().narrow(0, level, row_count);
            let probabilities = softmax(self.project_to_vocabulary(rows.clone()), 1);
            let target_probabilities = softmax(self.project_to_vocabulary(target_rows.clone()), 1);
            if level == 0 {
                let of_best_token = probabilities
                    .clone()
                    .gather(1, target_probabilities.clone().argmax(1));
                first_draft_loss = Some(-(of_best_token + PROBABILITY_FLOOR).log().sum());
            }
            // The loss's gradient with respect to the head's rows is written out by hand, which keeps
            // the wide logits off the tape. The sum of `drafted * slope` then has the loss's gradient.
            let distance_scale = 2.0 * DISTANCE_WEIGHT / self.config.hidden_size as f32;
            let distance_slope = (rows - target_rows) / variance.clone() * distance_scale;
            let divergence_slope =
                (probabilities - target_probabilities).matmul(self.lm_head.clone());
            let slope = (divergence_slope + distance_slope) * DEPTH_DISCOUNT.powi(level as i32);
            terms.push((drafted * Tensor::from_inner(slope)).sum());
        }

        let mut gradients = Tensor::cat(terms, 0).sum().backward();
        let mut by_weight = Weights::new();
        for (name, weight) in tracked {
            if let Some(gradient) = weight.grad_remove(&mut gradients) {
                by_weight.insert(name, gradient);
            }
        }
        let loss = first_draft_loss
            .expect("there is a first draft")
            .into_scalar()
            .elem();
        Ok(Gradient { loss, by_weight })
    }

    fn batch_gradient(&self, batch: &[Sequence], depth: usize) -> Result<Gradient<B>> {
        let sums = on_threads(self.threads, batch, |sequences| -> Result<Gradient<B>> {
            let mut sum = Gradient::default();
            for sequence in sequences {
                sum.add(self.gradient(sequence, depth)?);
            }
            Ok(sum)
        });
        let mut total = Gradient::default();
        for sum in sums {
            total.add(sum?);
        }
        Ok(total)
    }
}

impl<B: Backend> AnyLearner for Learner<B> {
    fn step(&mut self, batch: &[Sequence], learning_rate: f32, depth: usize) -> Result<f32> {
        let total = self.batch_gradient(batch, depth)?;
        if !total.loss.is_finite() {
            return Err(Error::new(
                ErrorKind::Model,
                "the loss is not finite; lower the learning rate",
            ));
        }
        let gradients = Vec::from_iter(total.by_weight);
        let updates = on_threads(self.threads, &gradients, |gradients| {
            let mut updates = Vec::new();
            for (name, gradient) in gradients {
                let weight = self.weights[name].clone();
                let momentum = self.momenta.get(name).cloned();
                updates.push((
                    name.clone(),
                    muon::step(weight, momentum, gradient.clone(), learning_rate),
                ));
            }
            updates
        });
        for (name, update) in updates.into_iter().flatten() {
            self.weights.insert(name.clone(), update.weight);
            self.momenta.insert(name, update.momentum);
        }
        let token_count: usize = batch
            .iter()
            .map(|sequence| sequence.predicted().len())
            .sum();
        Ok(total.loss / token_count as f32)
    }

    fn logits(&self, sequence: &Sequence, depth: usize) -> Result<Vec<f32>> {
        let head = TrainableHead {
            config: &self.config,
            weights: &self.weights,
        };
        let example = self.example(sequence)?;
        let drafts = head.draft_chains(
            example.embedded,
            example.hidden,
            sequence.prompt_tokens - 1,
            depth,
        );
        Ok(match drafts.get(depth - 1) {
            Some(rows) => to_host(self.project_to_vocabulary(rows.clone())),
            None => Vec::new(),
        })
    }

    fn parameters(&self) -> Vec<Parameter> {
        let mut parameters = Vec::new();
        for (name, weight) in &self.weights {
            let [inputs, outputs] = weight.dims();
            let values = to_host(weight.clone().transpose());
            parameters.push(Parameter {
                name: name.clone(),
                inputs,
                outputs,
                values,
            });
        }
        parameters
    }
}

/// Runs `work` on several threads, and returns each one's result. Each thread takes the next of
/// `items` whenever it is free.
fn on_threads<T: Sync, R: Send>(
    threads: usize,
    items: &[T],
    work: impl Fn(&mut dyn Iterator<Item = &T>) -> R + Sync,
) -> Vec<R> {
    let next_index = AtomicUsize::new(0);
    let next_item = || items.get(next_index.fetch_add(1, Ordering::Relaxed));
    let run = || work(&mut std::iter::from_fn(next_item));
    std::thread::scope(|scope| {
        let workers: Vec<_> = (1..threads.min(items.len()))
            .map(|_| scope.spawn(run))
            .collect();
        let mut results = vec![run()];
        for worker in workers {
            results.push(worker.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
        results
    })
}

/// The rows of the embedding or the LM head for `tokens`.
fn read_rows(matrix: &View, tokens: &[Token]) -> Result<Vec<f32>> {
    let rows: Vec<usize> = tokens.iter().map(|&token| token as usize).collect();
    let selected = SelectedRows {
        matrix,
        rows: &rows,
    };
    selected
        .read_f32(0..rows.len())
        .map_err(|error| unreadable("the model".as_ref(), error))
}
