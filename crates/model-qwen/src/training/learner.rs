//! The loss, and its gradient over a batch.

use burn_autodiff::Autodiff;
use burn_tensor::activation::softmax;
use burn_tensor::backend::Backend;
use burn_tensor::{ElementConversion, Tensor};
use furcate_checkpoint::View;
use furcate_checkpoint::files::unreadable;
use furcate_core::{Error, ErrorKind, Result, Token};
use furcate_kernels::{MatrixSource, Selected, to_host};

use super::block::{Block, Rows, Values, Weights, rms_norm, upload};
use super::optimiser;
use super::sequence::Sequence;
use crate::Checkpoint;
use crate::config::Config;
use crate::decoder::EMBEDDING;

/// How much the distance to the trunk's next hidden row counts, beside the divergence from its
/// prediction. A deeper draft takes the head's row for the trunk's.
const ROW_WEIGHT: f32 = 2.0;

/// How much a draft counts beside the one before it, without which it is of no use.
const DEEPER_WEIGHT: f32 = 0.7;

/// Hides the back end.
pub(super) trait AnyLearner: Send {
    fn step(&mut self, batch: &[Sequence], rate: f32, depth: usize) -> Result<f32>;
    fn logits(&self, sequence: &Sequence, depth: usize) -> Result<Vec<f32>>;
    fn values(&self) -> Values;
}

pub(super) struct Learner<B: Backend> {
    config: Config,
    device: B::Device,
    threads: usize,
    embedding: View,
    /// The output rows of the head's vocabulary.
    output: Rows<B>,
    /// The hidden states of several residual streams come mixed, and need none.
    final_norm: Option<Rows<B>>,
    weights: Weights<B>,
    momenta: Weights<B>,
}

impl<B: Backend> Learner<B> {
    pub fn new(
        checkpoint: &Checkpoint,
        (device, threads): (B::Device, usize),
        vocabulary: &[Token],
        values: Values,
    ) -> Result<Self> {
        let (sources, config) = (&checkpoint.sources, checkpoint.sources.config.clone());
        let (output, final_norm) = crate::decoder::output(sources)?;
        // The file has a row for each output.
        let weights = values.into_iter().map(|(name, [inputs, outputs], values)| {
            (
                name,
                upload::<B>(values, inputs, &device)
                    .transpose()
                    .reshape([inputs * outputs])
                    .reshape([inputs, outputs]),
            )
        });
        Ok(Self {
            embedding: sources
                .tensors
                .get(EMBEDDING, &[config.vocab_size, config.hidden])?,
            output: upload(rows_of(&output, vocabulary)?, config.hidden, &device),
            final_norm: final_norm.map(|weight| upload(weight, config.hidden, &device)),
            weights: weights.collect(),
            momenta: Weights::new(),
            config,
            device,
            threads,
        })
    }

    /// The head's two inputs, and the trunk's rows that follow those that it predicts from.
    fn rows(&self, sequence: &Sequence) -> Result<[Rows<B>; 3]> {
        let (width, count) = (self.config.hidden, sequence.tokens.len() - 2);
        let hidden = upload(sequence.hidden.clone(), width, &self.device);
        let hidden = self.final_norm.iter().fold(hidden, |x, weight| {
            rms_norm(x, weight.clone(), self.config.epsilon)
        });
        Ok([
            upload(
                rows_of(&self.embedding, &sequence.tokens[1..=count])?,
                width,
                &self.device,
            ),
            hidden.clone().narrow(0, 0, count),
            hidden.narrow(0, sequence.prompt_tokens, sequence.predicted().len()),
        ])
    }

    fn project(&self, rows: Rows<B>) -> Rows<B> {
        rows.matmul(self.output.clone().transpose())
    }

    /// The sums of the first draft's loss, and of the gradient over a sequence's drafts.
    fn gradient(&self, sequence: &Sequence, depth: usize) -> Result<(f32, Weights<B>)> {
        let [embedded, hidden, targets] = self.rows(sequence)?;
        let tracked = self.weights.iter().map(|(name, weight)| {
            (
                name.clone(),
                Tensor::from_inner(weight.clone()).require_grad(),
            )
        });
        let weights: &Weights<Autodiff<B>> = &tracked.collect();
        let block = Block {
            config: &self.config,
            weights,
        };
        let inputs = [embedded, hidden].map(Tensor::from_inner);
        let (mut terms, mut surprises) = (Vec::new(), Vec::new());
        for (level, drafted) in chained(&block, inputs, sequence, depth)
            .into_iter()
            .enumerate()
        {
            // The loss's own gradient is written out, which keeps the wide logits off the tape.
            let own = drafted.clone().inner();
            let target = targets.clone().narrow(0, level, own.dims()[0]);
            let [found, wanted] =
                [&own, &target].map(|rows| softmax(self.project(rows.clone()), 1));
            surprises.push(
                -(found.clone().gather(1, wanted.clone().argmax(1)) + 1e-30)
                    .log()
                    .sum(),
            );
            let variance = (targets.clone() * targets.clone()).mean_dim(0) + 1e-3;
            let distance =
                (own - target) / variance * (2.0 * ROW_WEIGHT / self.config.hidden as f32);
            let slope = (found - wanted).matmul(self.output.clone()) + distance;
            let slope = Tensor::from_inner(slope * DEEPER_WEIGHT.powi(level as i32));
            terms.push((drafted * slope).sum());
        }
        let (mut gradients, surprise) =
            (Tensor::cat(terms, 0).sum().backward(), surprises.remove(0));
        let gradients = weights
            .iter()
            .filter_map(|(name, weight)| Some((name.clone(), weight.grad_remove(&mut gradients)?)));
        Ok((surprise.into_scalar().elem(), gradients.collect()))
    }

    /// Deals `items` out to the threads, and returns what each made of its own.
    fn share<T: Sync, R: Send>(
        &self,
        items: &[T],
        work: impl Fn(&mut dyn Iterator<Item = &T>) -> R + Sync,
    ) -> Vec<R> {
        let next = std::sync::atomic::AtomicUsize::new(0);
        let take = || items.get(next.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
        let run = || work(&mut std::iter::from_fn(take));
        std::thread::scope(|scope| {
            let helpers =
                Vec::from_iter((1..self.threads.min(items.len())).map(|_| scope.spawn(run)));
            let joined = helpers.into_iter().map(|helper| {
                helper
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            [run()].into_iter().chain(joined).collect()
        })
    }
}

impl<B: Backend> AnyLearner for Learner<B> {
    fn step(&mut self, batch: &[Sequence], rate: f32, depth: usize) -> Result<f32> {
        let sums = self.share(batch, |own| {
            total(own.map(|sequence| self.gradient(sequence, depth)))
        });
        let (loss, gradients) = total(sums.into_iter())?;
        if !loss.is_finite() {
            return Err(Error::new(
                ErrorKind::Model,
                "the loss is not finite; lower the learning rate",
            ));
        }
        let updates = self.share(&Vec::from_iter(gradients), |own| {
            Vec::from_iter(own.map(|(name, gradient)| {
                let (weight, momentum) =
                    (self.weights[name].clone(), self.momenta.get(name).cloned());
                (
                    name.clone(),
                    optimiser::step(weight, momentum, gradient.clone(), rate),
                )
            }))
        });
        for (name, [weight, momentum]) in updates.into_iter().flatten() {
            self.weights.insert(name.clone(), weight);
            self.momenta.insert(name, momentum);
        }
        Ok(loss
            / batch
                .iter()
                .map(|sequence| sequence.predicted().len())
                .sum::<usize>() as f32)
    }

    fn logits(&self, sequence: &Sequence, depth: usize) -> Result<Vec<f32>> {
        let block = Block {
            config: &self.config,
            weights: &self.weights,
        };
        let [embedded, hidden, _] = self.rows(sequence)?;
        let drafted = chained(&block, [embedded, hidden], sequence, depth)
            .into_iter()
            .nth(depth - 1);
        Ok(drafted.map_or(Vec::new(), |rows| to_host(self.project(rows))))
    }

    fn values(&self) -> Values {
        let values = |(name, weight): (&String, &Rows<B>)| {
            (
                name.clone(),
                weight.dims(),
                to_host(weight.clone().transpose()),
            )
        };
        self.weights.iter().map(values).collect()
    }
}

/// The head's rows at each depth, where the guesses before them were right. Each depth has one less.
fn chained<B: Backend>(
    block: &Block<B>,
    [embedded, hidden]: [Rows<B>; 2],
    sequence: &Sequence,
    depth: usize,
) -> Vec<Rows<B>> {
    let (first, end, mut levels) = (sequence.prompt_tokens - 1, hidden.dims()[0], Vec::new());
    let mut all = vec![block.forward([embedded.clone(), hidden], first..end, &mut levels)];
    for start in (first + 1..end).take(depth - 1) {
        let before = all[all.len() - 1]
            .clone()
            .detach()
            .narrow(0, 0, end - start);
        let inputs = [embedded.clone().narrow(0, start, end - start), before];
        all.push(block.forward(inputs, start..end, &mut levels));
    }
    all
}

fn total<B: Backend>(
    mut terms: impl Iterator<Item = Result<(f32, Weights<B>)>>,
) -> Result<(f32, Weights<B>)> {
    terms.try_fold((0.0, Weights::new()), |(sum, mut sums), term| {
        let (loss, gradients) = term?;
        for (name, gradient) in gradients {
            let sum = sums.remove(&name).into_iter().fold(gradient, |a, b| b + a);
            sums.insert(name, sum);
        }
        Ok((sum + loss, sums))
    })
}

fn rows_of(matrix: &View, tokens: &[Token]) -> Result<Vec<f32>> {
    let rows = Vec::from_iter(tokens.iter().map(|&token| token as usize));
    Selected(matrix, &rows)
        .read_f32(0..rows.len())
        .map_err(|error| unreadable("the model".as_ref(), error))
}
