//! Qwen4's n-gram embeddings. The last few tokens select rows of a table, and each residual stream
//! takes as much of those rows as matches it.

use std::mem::take;
use std::sync::Arc;

use furcate_core::{Result, Token};
use furcate_kernels::{Filter, Kernels, RowSource, Rows};

use super::context::Context;
use super::linear::LinearSpec;
use super::load::{Linear, Loader, Storage};
use super::ngram_table::NGramTable;
use super::state::{LayerState, NGramState};
use crate::config::NGramConfig;

pub(super) struct NGrams<S: Storage> {
    config: NGramConfig,
    table: NGramTable,
    key: Linear<S>,
    value: Linear<S>,
    // Each of the three norms has a row for each stream.
    key_norm: S::Values,
    query_norm: S::Values,
    conv_norm: S::Values,
    conv: Filter<S::Values>,
    pub pool: Arc<S::Pool>,
}

pub(super) struct NGramOutput<K: Kernels> {
    /// The residual streams, with the embeddings added.
    pub streams: Rows<K>,
    /// The state at the end of each kept span.
    pub kept: Vec<NGramState<K>>,
}

impl<K: Kernels> NGrams<K> {
    /// Adds the embeddings to the residual streams. It takes its part out of `past`.
    pub fn forward(
        &self,
        context: &Context<K>,
        streams: Rows<K>,
        past: &mut [LayerState<K>],
    ) -> Result<NGramOutput<K>> {
        let kernels = context.kernels;
        let layout = context.layout;
        let config = &self.config;
        let past_tokens: &Vec<Vec<Token>> = &past
            .iter_mut()
            .map(|state| take(&mut state.ngrams.tokens))
            .collect();
        let past_windows: Vec<_> = past
            .iter_mut()
            .map(|state| take(&mut state.ngrams.conv_window))
            .collect();
        // Up to `count` tokens of a row's sequence, from the row's own backwards.
        let recent_tokens = |row, count| {
            (0..count).filter_map(move |back| match layout.earlier(row, back, past_tokens)? {
                RowSource::Current(row) => Some(context.tokens[row]),
                RowSource::Cached(&token) => Some(token),
            })
        };

        let mut table_rows = Vec::with_capacity(layout.rows() * config.head_count());
        for row in 0..layout.rows() {
            self.table.hash.push_rows(
                config,
                recent_tokens(row, config.max_length),
                &mut table_rows,
            );
        }
        let embedded = kernels.upload(self.table.read(&table_rows)?, [layout.rows(), config.width]);

        let [keys, values] = context
            .projector
            .project_array(&embedded, [&self.key, &self.value]);
        let gated = {
            let keys = context.rms_norm(keys, &self.key_norm);
            let queries = context.rms_norm(streams.clone(), &self.query_norm);
            kernels.gate_by_match(&keys, &queries, &values)
        };
        let normed = context.rms_norm(gated.clone(), &self.conv_norm);
        let convolved = kernels.convolve(&self.pool, &normed, &self.conv, layout, &past_windows);
        let windows = kernels.last_rows(
            &self.pool,
            &normed,
            self.conv.history_len(),
            layout,
            &past_windows,
        );

        let mut kept = Vec::new();
        for ((_, span), conv_window) in layout.kept().zip(windows) {
            let tokens = recent_tokens(span.rows.end - 1, config.max_length - 1)
                .rev()
                .collect();
            kept.push(NGramState {
                tokens,
                conv_window,
            });
        }
        let streams = kernels.add(streams, kernels.add(gated, convolved));
        Ok(NGramOutput { streams, kept })
    }
}

impl<S: Storage> NGrams<S> {
    pub fn load(
        loader: &mut Loader<S>,
        name: &str,
        config: &NGramConfig,
        stream_count: usize,
    ) -> Result<Self> {
        let hidden_size = loader.config().hidden_size;
        let streams_width = stream_count * hidden_size;
        let table = NGramTable::open(&mut loader.reader, &format!("{name}.ple_embedding"), config)?;
        if S::READS_WEIGHTS {
            table.check_hash(name, config)?;
        }
        Ok(Self {
            config: config.clone(),
            table,
            key_norm: loader.stream_norm(&format!("{name}.norm_key"), stream_count)?,
            query_norm: loader.stream_norm(&format!("{name}.norm_query"), stream_count)?,
            conv_norm: loader.stream_norm(&format!("{name}.norm_conv"), stream_count)?,
            key: loader.linear(&LinearSpec::new(
                name,
                "key_proj",
                streams_width,
                config.width,
            ))?,
            value: loader.linear(&LinearSpec::new(
                name,
                "value_proj",
                hidden_size,
                config.width,
            ))?,
            conv: Filter {
                dilation: config.max_length,
                ..loader.conv(&format!("{name}.conv1d"), streams_width, config.taps)?
            },
            pool: Arc::default(),
        })
    }
}
