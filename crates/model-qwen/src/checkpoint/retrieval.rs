//! Completes a checkpoint's recipe for embedding or reranking with the model's own weights.

use furcate_checkpoint::files::{damaged, unreadable};
use furcate_checkpoint::retrieval::{
    CLASSIFIER, CLASSIFIER_BIAS, Embedder, FinalNorm, PoolingMode, Reranker, ScoreHead,
};
use furcate_core::{Error, ErrorDetail, ErrorKind, Result};

use super::Checkpoint;
use crate::decoder;

impl Checkpoint {
    /// Whether its files say that it embeds.
    pub fn is_embedder(&self) -> bool {
        let recipe = self.recipe.as_ref();
        recipe.as_ref().is_ok_and(|recipe| !recipe.modes.is_empty())
    }

    /// Whether its files say that it reranks.
    pub fn is_reranker(&self) -> bool {
        let recipe = self.recipe.as_ref();
        recipe.as_ref().is_ok_and(|recipe| recipe.head.is_some())
    }

    /// How it embeds. It is an error if neither its files nor the options say how to pool.
    pub fn embedder(&self) -> Result<Embedder> {
        let recipe = self.recipe.as_ref().as_ref().map_err(Error::clone)?;
        if !self.is_embedder() && !self.is_random() {
            let message = format!(
                "{} does not say how to pool: it has no Pooling in a modules.json, and no \
                 pooling_type; use an embedding model, or name the pooling that it was trained with",
                self.short_name()
            );
            let error = Error::new(ErrorKind::Unsupported, message);
            return Err(error.with_detail(ErrorDetail::Settings(&["pooling"])));
        }
        let mut embedder = Embedder::new(self.tokenizer().clone(), &self.info(), PoolingMode::Last);
        embedder.pooler.final_norm = self.final_norm()?;
        recipe.apply_to_embedder(&mut embedder);
        Ok(embedder)
    }

    /// How it reranks. Without a reranker's files, it is asked as Qwen3-Reranker is.
    pub fn reranker(&self) -> Result<Reranker> {
        let recipe = self.recipe.as_ref().as_ref().map_err(Error::clone)?;
        let head = match recipe.head {
            Some(head) => head,
            None => self.yes_and_no()?,
        };
        let (weights, bias) = self.score_weights(head)?;
        let mut reranker = Reranker::new(self.tokenizer().clone(), &self.info(), weights);
        reranker.bias = bias;
        reranker.pooler.final_norm = self.final_norm()?;
        recipe.apply_to_reranker(&mut reranker);
        Ok(reranker)
    }

    fn final_norm(&self) -> Result<Option<FinalNorm>> {
        let epsilon = self.sources.config.epsilon;
        let weight = decoder::final_norm_weight(&self.sources)?;
        Ok(weight.map(|weight| FinalNorm { weight, epsilon }))
    }

    fn yes_and_no(&self) -> Result<ScoreHead> {
        // The tokenizer of random weights has only the capitalised words.
        let words = if self.is_random() {
            ["Yes", "No"]
        } else {
            ["yes", "no"]
        };
        let [Some(yes), Some(no)] = words.map(|word| self.tokenizer().token_id(word)) else {
            return Err(self.cannot_rerank("its tokenizer has no tokens \"yes\" and \"no\""));
        };
        Ok(ScoreHead {
            is_classifier: false,
            yes: yes as usize,
            no: Some(no as usize),
        })
    }

    /// The difference of the head's two rows, and that of their biases.
    fn score_weights(&self, head: ScoreHead) -> Result<(Vec<f32>, f32)> {
        let tensors = &self.sources.tensors;
        let config = &self.sources.config;
        let mut row_count = config.vocab_size;
        let matrix = if head.is_classifier {
            row_count = head.yes.max(head.no.unwrap_or(0)) + 1;
            tensors.get(CLASSIFIER, &[row_count, config.hidden_size])?
        } else if config.lacks_lm_head {
            return Err(self.cannot_rerank("it has neither a classifier nor an output layer"));
        } else {
            decoder::lm_head_view(&self.sources)?
        };
        let read_failure = |error| unreadable(tensors.folder(), error);
        let mut biases = vec![0.0; row_count];
        if head.is_classifier && tensors.shape(CLASSIFIER_BIAS).is_some() {
            let view = tensors.get(CLASSIFIER_BIAS, &[row_count])?;
            biases = view.values().map_err(read_failure)?;
        }
        let read_row = |row: usize| {
            if row >= row_count {
                let cause = format!("its score is read from token {row}, which it does not have");
                return Err(damaged(tensors.folder(), cause));
            }
            matrix.rows(row..row + 1).values().map_err(read_failure)
        };

        let mut weights = read_row(head.yes)?;
        let mut bias = biases[head.yes];
        if let Some(no) = head.no {
            for (weight, against) in weights.iter_mut().zip(read_row(no)?) {
                *weight -= against;
            }
            bias -= biases[no];
        }
        Ok((weights, bias))
    }

    fn cannot_rerank(&self, cause: &str) -> Error {
        let name = self.short_name();
        let message = format!("{name} cannot rerank, because {cause}; use a reranker");
        Error::new(ErrorKind::Unsupported, message)
    }
}
