//! Embeddings of the last few tokens, which each residual stream takes as far as they match it.

use std::mem::take;
use std::sync::Arc;

use furcate_checkpoint::files::damaged;
use furcate_core::{Result, Token};
use furcate_kernels::{Filter, Kernels, Pick, Rows};

use super::context::Context;
use super::linear::{Linear, project};
use super::loader::Loader;
use super::ngram_table::Table;
use super::state::{Memory, NGramMemory};
use super::storage::Storage;
use crate::config::{HashSource, NGramConfig};
use crate::ngram_hash::NGramHash;

pub(super) struct NGrams<S: Storage> {
    config: NGramConfig,
    hash: NGramHash,
    table: Table,
    key: Linear<S>,
    value: Linear<S>,
    /// Each has a row for each stream.
    key_norm: S::Values,
    query_norm: S::Values,
    filter_norm: S::Values,
    filter: Filter<S::Values>,
    pub pool: Arc<S::Pool>,
}

impl<S: Storage> NGrams<S> {
    pub fn load(
        loader: &mut Loader<S>,
        name: &str,
        config: &NGramConfig,
        streams: usize,
    ) -> Result<Self> {
        let (hidden, embedding) = (loader.config().hidden, format!("{name}.ple_embedding"));
        let hash = load_hash(loader, &embedding, config)?;
        let rows = hash
            .sizes
            .iter()
            .fold(0usize, |rows, &size| rows.saturating_add(size as usize));
        let shape = [rows, config.width / config.tables()];
        let table = Table::open(loader, &format!("{embedding}.ngram_embedding"), shape)?;
        if S::HAS_WEIGHTS && !hash.fits(config, table.rows()) {
            let cause = format!(
                "the n-gram heads of {name} do not fit its table of {} rows; \
                 a shard is missing, or the config is another model's",
                table.rows()
            );
            return Err(damaged(&table.folder, cause));
        }
        let mut norm = |part| loader.stream_norm(&format!("{name}.{part}"), streams);
        let (key_norm, query_norm, filter_norm) =
            (norm("norm_key")?, norm("norm_query")?, norm("norm_conv")?);
        let mut linear = |part, outputs| {
            loader.linear(&format!("{name}.{part}"), [outputs, config.width], false)
        };
        Ok(Self {
            key: linear("key_proj", streams * hidden)?,
            value: linear("value_proj", hidden)?,
            filter: loader.filter(
                &format!("{name}.conv1d"),
                [streams * hidden, config.taps],
                config.longest,
            )?,
            config: config.clone(),
            hash,
            table,
            key_norm,
            query_norm,
            filter_norm,
            pool: Default::default(),
        })
    }
}

fn load_hash<S: Storage>(
    loader: &mut Loader<S>,
    name: &str,
    config: &NGramConfig,
) -> Result<NGramHash> {
    let mut hash = match config.hash {
        HashSource::Given(ref hash) => return Ok(hash.clone()),
        HashSource::Derived {
            seed,
            least_rows,
            layers_before,
        } => NGramHash::derive(
            config,
            loader.config().vocab_size,
            seed,
            least_rows,
            layers_before,
        ),
    };
    for (part, values) in [
        ("layer_multipliers", &mut hash.multipliers),
        ("ngram_heads_vocab_sizes", &mut hash.sizes),
        ("ngram_heads_offsets", &mut hash.offsets),
    ] {
        let name = format!("{name}.{part}");
        if let Some(stored) = loader.sources.tensors.integers(&name, values.len())? {
            *values = stored;
            loader.used.insert(name);
        }
    }
    Ok(hash)
}

impl<K: Kernels> NGrams<K> {
    /// The streams with the embeddings added, and what each kept span remembers.
    pub fn add_to(
        &self,
        context: &Context<K>,
        streams: Rows<K>,
        past: &mut [Memory<K>],
    ) -> Result<(Rows<K>, Vec<NGramMemory<K>>)> {
        let (
            &Context {
                kernels,
                layout,
                tokens,
                ..
            },
            config,
        ) = (context, &self.config);
        let past = past
            .iter_mut()
            .map(|own| (take(&mut own.ngrams.tokens), take(&mut own.ngrams.window)));
        let (earlier, windows): (Vec<Vec<Token>>, Vec<_>) = past.unzip();
        let recent = |row, count| {
            let earlier = &earlier;
            (0..count).filter_map(move |back| match layout.earlier(row, back, earlier)? {
                Pick::Row(row) => Some(tokens[row]),
                Pick::Saved(&token) => Some(token),
            })
        };
        let rows =
            (0..layout.rows()).flat_map(|row| self.hash.rows(config, recent(row, config.longest)));
        let embedded = self.table.read(&Vec::from_iter(rows))?;
        let embedded = kernels.upload(embedded, [layout.rows(), config.width]);

        let mut projected = project(kernels, &embedded, [&self.key, &self.value]);
        let keys = context.norm(projected.remove(0), &self.key_norm);
        let queries = context.norm(streams.clone(), &self.query_norm);
        let gated = kernels.gate_by_match([&keys, &queries], &projected[0]);
        drop((keys, queries));
        let normed = context.norm(gated.clone(), &self.filter_norm);
        let mixed = kernels.convolve(&self.pool, &normed, &self.filter, layout, &windows);
        let windows = kernels.last_rows(&self.pool, &normed, self.filter.reach(), layout, &windows);

        let kept = layout.kept().zip(windows).map(|((_, span), window)| {
            let tokens = recent(span.rows.end - 1, config.longest - 1)
                .rev()
                .collect();
            NGramMemory { tokens, window }
        });
        Ok((
            kernels.add(streams, kernels.add(gated, mixed)),
            kept.collect(),
        ))
    }
}
