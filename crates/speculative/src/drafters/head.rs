use std::collections::HashMap;

use furcate_core::{DraftModel, Error, ErrorKind, Result, Token};

use crate::steps::{Ask, Steps, chains};
use crate::{DraftRequest, Drafter, Guess, LookupDrafter};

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
            let message = format!(
                "{} has no MTP head loaded; draft by lookup",
                model.info().name
            );
            return Err(Error::new(ErrorKind::Checkpoint, message));
        }
        Ok(Self {
            model,
            history: true,
            lookup: false,
        })
    }

    /// Also drafts by lookup. A small head is poor at quoting.
    #[must_use]
    pub fn with_lookup(self) -> Self {
        Self {
            lookup: true,
            ..self
        }
    }

    /// Hides the head's history from it, to measure what that is worth.
    #[must_use]
    pub fn without_history(self) -> Self {
        Self {
            history: false,
            ..self
        }
    }
}

impl<M: DraftModel> Drafter<M::State> for HeadDrafter<M> {
    fn name(&self) -> &str {
        if self.lookup { "mtp+lookup" } else { "mtp" }
    }

    fn draft(&self, requests: &[DraftRequest<'_, M::State>]) -> Result<Vec<Vec<Guess>>> {
        let mut drafters: [&mut dyn Steps<_>; 2] = [&mut self.round(), &mut LookupDrafter];
        chains(&mut drafters[..1 + usize::from(self.lookup)], requests)
    }

    fn steps(&self) -> Option<Box<dyn Steps<M::State> + '_>> {
        Some(Box::new(self.round()))
    }
}

impl<M: DraftModel> HeadDrafter<M> {
    fn round(&self) -> HeadSteps<'_, M> {
        HeadSteps {
            drafter: self,
            drafts: HashMap::new(),
        }
    }
}

struct HeadSteps<'a, M: DraftModel> {
    drafter: &'a HeadDrafter<M>,
    /// After each sequence's nodes.
    drafts: HashMap<(usize, Vec<Token>), M::Draft>,
}

impl<M: DraftModel> HeadSteps<'_, M> {
    /// The draft before a node, and the node's token. A draft that cannot fork serves one child.
    fn before(
        &mut self,
        ask: &Ask<'_, M::State>,
        path: &[Token],
    ) -> Result<Option<(M::Draft, Token)>> {
        let HeadDrafter { model, history, .. } = self.drafter;
        let Some((&token, above)) = path.split_last() else {
            let (&last, read) = ask
                .decoding
                .tokens()
                .split_last()
                .expect("a prompt is never empty");
            let state = ask
                .decoding
                .state()
                .expect("it was asked after its first token");
            return Ok(Some((model.start_draft(state, read, *history)?, last)));
        };
        let parent = (ask.sequence, above.to_vec());
        let fork = self.drafts.get(&parent).filter(|_| ask.branches > 1);
        let fork = fork.and_then(|draft| model.fork_draft(draft));
        Ok(fork
            .or_else(|| self.drafts.remove(&parent))
            .map(|draft| (draft, token)))
    }
}

impl<M: DraftModel> Steps<M::State> for HeadSteps<'_, M> {
    fn step(&mut self, asks: &mut [Ask<'_, M::State>]) -> Result<Vec<Vec<Vec<Guess>>>> {
        let (mut places, mut steps) = (Vec::new(), Vec::new());
        for (index, ask) in asks.iter().enumerate() {
            for (nth, path) in ask.paths.iter().enumerate() {
                if let Some((draft, token)) = self.before(ask, path)? {
                    places.push((index, nth));
                    steps.push((draft, token, ask.read(path)));
                }
            }
        }
        let mut answers = Vec::from_iter(asks.iter().map(|ask| vec![Vec::new(); ask.paths.len()]));
        for ((index, nth), (draft, reading)) in
            places.into_iter().zip(self.drafter.model.draft(steps)?)
        {
            let (ask, path) = (&asks[index], &asks[index].paths[nth]);
            answers[index][nth] = ask.guesses(path, &reading);
            self.drafts.insert((ask.sequence, path.clone()), draft);
        }
        Ok(answers)
    }

    fn takes_chains(&self) -> bool {
        false
    }

    fn wants_lookup(&self) -> bool {
        self.drafter.lookup
    }
}
