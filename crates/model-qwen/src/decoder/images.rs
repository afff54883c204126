//! Puts the images of a pass into it: their rows, their deepstack, and everyone's positions.

use furcate_core::image::Tile;
use furcate_core::{Error, FIRST_IMAGE_TOKEN, Result};
use furcate_kernels::{Kernels, List, Parent};

use super::image_spans::ImageSpans;
use super::model::Decoder;
use super::pass::{DecoderPass, GivenRows, RowPositions};
use super::state::DecoderState;

impl<K: Kernels> Decoder<K> {
    /// Encodes the pass's images, and replaces their ids by the pad token. It returns the images
    /// of the sequence that ends with each span, or nothing if no sequence has any.
    ///
    /// This runs the tower, so it must be called outside of [`Kernels::enter`].
    pub(super) fn add_images(
        &self,
        pass: &mut DecoderPass,
        roots: &[DecoderState<K>],
    ) -> Result<Vec<ImageSpans>> {
        let has_new_images = pass.tokens.iter().any(|&token| token >= FIRST_IMAGE_TOKEN);
        if !has_new_images && roots.iter().all(|root| root.images.is_empty()) {
            return Ok(Vec::new());
        }
        let images_by_span = find_images(pass, roots)?;
        if self.config.rope.has_sections() {
            pass.positions = self.positions_among_images(pass, &images_by_span);
        }
        if has_new_images {
            self.give_image_rows(pass, &images_by_span)?;
        }
        Ok(images_by_span)
    }

    fn positions_among_images(&self, pass: &DecoderPass, images: &[ImageSpans]) -> RowPositions {
        let group_size = self.config.indexer.map(|indexer| indexer.sparsity.group);
        let mut own = List::new();
        let mut group_starts = Vec::new();
        for (span, images) in pass.layout.spans().iter().zip(images) {
            for index in span.position..span.position + span.rows.len() {
                own.push(images.position(index));
                if let Some(size) = group_size {
                    group_starts.push(images.position(index.saturating_sub(size - 1)));
                }
            }
        }
        RowPositions {
            own,
            group_starts: Some(group_starts),
        }
    }

    fn give_image_rows(&self, pass: &mut DecoderPass, images: &[ImageSpans]) -> Result<()> {
        let no_tower = || Error::input("this model has no vision tower");
        let encoder = self.encoder.as_ref().ok_or_else(no_tower)?;
        let deepstack_layers = encoder.vision.config.deepstack_blocks.len();
        if self.weights.range.start >= deepstack_layers.max(1) {
            // A later stage gets the images within its rows.
            let tokens = pass.tokens.iter_mut();
            let of_images = tokens.filter(|token| **token >= FIRST_IMAGE_TOKEN);
            of_images.for_each(|token| *token = encoder.vision.pad_token);
            return Ok(());
        }
        let width = self.config.hidden_size;
        let mut given = GivenRows {
            deepstack: vec![Vec::new(); deepstack_layers],
            ..GivenRows::default()
        };
        for (span, images) in pass.layout.spans().iter().zip(images) {
            let mut row = span.rows.start;
            while row < span.rows.end {
                let index = pass.layout.position(row);
                let Some(image) = images.containing(index) else {
                    row += 1;
                    continue;
                };
                let rows = row..span.rows.end.min(row + image.end() - index);
                let first = index - image.start;
                let values = first * width..(first + rows.len()) * width;
                let encoding = encoder.encode(&self.kernels, pass.tokens[row])?;
                if values.end > encoding.rows.len() {
                    return Err(broken_image());
                }
                given.values.extend(&encoding.rows[values.clone()]);
                for (terms, all_terms) in given.deepstack.iter_mut().zip(&encoding.deepstack) {
                    terms.extend(&all_terms[values.clone()]);
                }
                pass.tokens[rows.clone()].fill(encoder.vision.pad_token);
                row = rows.end;
                given.rows.extend(rows);
            }
        }
        pass.given_rows = Some(given);
        Ok(())
    }
}

/// For each span, the images from the start of its sequence to the span's end.
fn find_images<K: Kernels>(
    pass: &DecoderPass,
    roots: &[DecoderState<K>],
) -> Result<Vec<ImageSpans>> {
    let mut by_span: Vec<ImageSpans> = Vec::new();
    for span in pass.layout.spans() {
        let mut images = match span.parent {
            Parent::Root(root) => roots[root].images.clone(),
            Parent::Span(parent) => by_span[parent].clone(),
        };
        for (&token, index) in pass.tokens[span.rows.clone()].iter().zip(span.position..) {
            match (token >= FIRST_IMAGE_TOKEN, images.containing(index)) {
                (true, None) => {
                    let tile = Tile::of(token)?;
                    images.push(index, tile.rows, tile.columns);
                }
                (false, Some(_)) => return Err(broken_image()),
                _ => {}
            }
        }
        by_span.push(images);
    }
    Ok(by_span)
}

fn broken_image() -> Error {
    Error::input("some of an image's tokens are missing; pass them on as the tokenizer gave them")
}
