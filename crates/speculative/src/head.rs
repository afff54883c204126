use furcate_core::{DraftModel, Error, ErrorKind, Read, Result};

use crate::lookup::look_up;
use crate::{DraftRequest, Drafter, Guess};

/// Drafts with a model's own head, feeding each guess back for the next.
#[derive(Clone, Debug)]
pub struct HeadDrafter<M> {
    model: M,
    history: bool,
    lookup: bool,
}

impl<M: DraftModel> HeadDrafter<M> {
    /// Refuses a model without a head. To share the model, give it an `Arc`.
    pub fn new(model: M) -> Result<Self> {
        if !model.has_head() {
            let message = format!("{} has no MTP head loaded; draft by lookup", model.info().name);
            return Err(Error::new(ErrorKind::Checkpoint, message));
        }
        Ok(Self { model, history: true, lookup: false })
    }

    /// Also looks each guess up in the text, and takes the surer of the two. A small head is poor
    /// at quoting.
    #[must_use]
    pub fn with_lookup(self) -> Self {
        Self { lookup: true, ..self }
    }

    /// Hides the head's history from it, to measure what that is worth.
    #[must_use]
    pub fn without_history(self) -> Self {
        Self { history: false, ..self }
    }
}

impl<M: DraftModel> Drafter<M::State> for HeadDrafter<M> {
    fn name(&self) -> &str {
        if self.lookup { "mtp+lookup" } else { "mtp" }
    }

    fn draft(&self, requests: &[DraftRequest<'_, M::State>]) -> Result<Vec<Vec<Guess>>> {
        let mut guesses = vec![Vec::new(); requests.len()];
        let mut live = Vec::new();
        for (index, request) in requests.iter().enumerate() {
            let (&last, read) = request.tokens.split_last().expect("a prompt is never empty");
            live.push((index, self.model.start_draft(request.state, read, self.history)?, last));
        }
        while !live.is_empty() {
            let steps = live.drain(..).map(|(index, draft, token)| {
                (index, (draft, token, Read::Sample(requests[index].draw(&guesses[index]))))
            });
            let (indices, steps): (Vec<_>, Vec<_>) = steps.unzip();
            let drafted = match self.model.draft(steps) {
                // A head whose logits are not numbers has no guess, and costs only time.
                Err(error) if error.kind() == ErrorKind::Model => break,
                drafted => drafted?,
            };
            for (index, (draft, reading)) in indices.into_iter().zip(drafted) {
                let (request, own) = (&requests[index], &mut guesses[index]);
                let mut guess = Guess::new(reading.tokens[0], reading.values[0].exp());
                if self.lookup {
                    let text = Vec::from_iter(
                        request.tokens.iter().copied().chain(own.iter().map(|guess| guess.token)),
                    );
                    guess = look_up(&text, 1).into_iter().fold(guess, surer);
                }
                own.push(guess);
                if request.wants_more(own) {
                    live.push((index, draft, guess.token));
                }
            }
        }
        Ok(guesses)
    }
}

fn surer(a: Guess, b: Guess) -> Guess {
    match a.token == b.token {
        true => Guess::new(a.token, 1.0 - (1.0 - a.confidence) * (1.0 - b.confidence)),
        false if b.confidence > a.confidence => b,
        false => a,
    }
}
