//! [`Pipeline`]: a decoder whose layers are on its stages.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use furcate_core::pass::Pass;
use furcate_core::thread::JoinOnDrop;
use furcate_core::{AnyState, Error, ErrorKind, ModelInfo, Output, Read, Reading, Result, Token};

use super::connection::Connection;
use super::link::Link;
use super::local;
use super::message::{Assignment, Drafting, DraftingStep, Note, StageReport, Work};
use super::state::{Held, History, Ledger, StagedState};
use crate::any_decoder::{AnyDecoder, QwenDraft, foreign_state};
use crate::config::Config;
use crate::device::Device;
use crate::sources::Sources;

/// Where a model's stages run, and what they load.
#[derive(Clone)]
pub(crate) struct StagePlan {
    pub assignment: Assignment,
    pub hosts: Hosts,
}

#[derive(Clone)]
pub(crate) enum Hosts {
    /// Each stage has a thread of this process, and one of these devices.
    Local(Vec<Device>),
    /// The caller's transport leads to them.
    Remote(Link),
}

pub(crate) struct Pipeline {
    connection: Arc<Connection>,
    layers: Vec<Range<usize>>,
    config: Config,
    default_adapter: Option<usize>,
    has_mtp_head: bool,
    /// They end once the link is closed.
    _threads: Vec<JoinOnDrop>,
}

impl Pipeline {
    /// Returns when all stages have loaded their layers.
    pub fn open(
        plan: &StagePlan,
        sources: &Sources,
        info: &ModelInfo,
        fingerprint: String,
        threads: usize,
    ) -> Result<Self> {
        let (link, mut started) = match &plan.hosts {
            Hosts::Remote(link) => (link.clone(), Vec::new()),
            Hosts::Local(devices) => {
                let link = Link::new(devices.len());
                let started = local::start(&link, devices, threads)?;
                (link, started)
            }
        };
        let config = sources.config.clone();
        let has_mtp_head = sources.mtp.is_some();
        let mut layers = config.layers.iter();
        let can_cut_back = !has_mtp_head && layers.all(|layer| layer.mixer.has_only_kv_cache());
        let ledger = Ledger::new(info.state_fixed_bytes, info.state_token_bytes, can_cut_back);
        let connection = Connection::new(link, ledger, plan.assignment.clone(), fingerprint);
        let connection = Arc::new(connection);

        // Without this thread, dropped states are freed by the next pass.
        let of_thread = connection.clone();
        started.extend(JoinOnDrop::spawn("furcate-notes", move || {
            of_thread.send_waiting_notes()
        }));
        let pipeline = Self {
            connection,
            layers: plan.assignment.layers.clone(),
            config,
            default_adapter: sources.default_adapter,
            has_mtp_head,
            _threads: started,
        };
        pipeline.connection.open()?;
        Ok(pipeline)
    }

    pub fn stage_count(&self) -> usize {
        self.layers.len()
    }

    pub fn reports(&self) -> Result<Vec<StageReport>> {
        loop {
            if let Some(reports) = self.connection.reports(self.connection.open()?)? {
                return Ok(reports);
            }
        }
    }

    /// How large all states can be together, if each device holds its layers' share of them.
    pub fn free_memory(&self) -> Option<usize> {
        let reports = self.reports().ok()?;
        let mut layers_by_pool: HashMap<&str, usize> = HashMap::new();
        for (report, layers) in reports.iter().zip(&self.layers) {
            *layers_by_pool.entry(&report.memory_pool).or_default() += layers.len();
        }
        let room = |report: &StageReport| {
            let own_layers = layers_by_pool[report.memory_pool.as_str()];
            Some(report.free_bytes? / own_layers * self.config.layers.len())
        };
        reports.iter().filter_map(room).min()
    }

    fn own_state(&self, state: Option<StagedState>) -> Result<StagedState> {
        let is_own = |state: &StagedState| state.held.is_of(&self.connection.ledger);
        state.filter(is_own).ok_or_else(foreign_state)
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.connection.link.close("the model was dropped");
    }
}

impl AnyDecoder for Pipeline {
    fn default_adapter(&self) -> Option<usize> {
        self.default_adapter
    }

    fn config(&self) -> &Config {
        &self.config
    }

    fn empty_state(&self, adapter: Option<usize>) -> AnyState {
        AnyState::new(self.connection.ledger.absent(History::of_adapter(adapter)))
    }

    fn forward(&self, pass: Pass<AnyState>) -> Result<Output<AnyState>> {
        let pass = pass.try_map_roots(|root| self.own_state(root.downcast()))?;
        Ok(self.connection.forward(pass)?.map_states(AnyState::new))
    }

    fn has_mtp_head(&self) -> bool {
        self.has_mtp_head
    }

    fn start_draft(&self, state: &AnyState, tokens: &[Token], history: bool) -> Result<QwenDraft> {
        let state = self.own_state(state.downcast_ref().cloned())?;
        let epoch = self.connection.open()?;
        self.connection
            .restore_all(std::slice::from_ref(&state), epoch)?;
        let ledger = &self.connection.ledger;
        let held = ledger.hold(epoch);
        ledger.note(Note::StartDraft {
            from: state.held.id,
            context: tokens.to_vec(),
            uses_history: history,
            new: held.id,
        });
        Ok(QwenDraft::new(held))
    }

    fn fork_draft(&self, draft: &QwenDraft) -> Option<QwenDraft> {
        Some(QwenDraft::new(draft.downcast_ref::<Arc<Held>>()?.clone()))
    }

    fn draft(&self, steps: Vec<(QwenDraft, Token, Read)>) -> Result<Vec<(QwenDraft, Reading)>> {
        let epoch = self.connection.open()?;
        let ledger = &self.connection.ledger;
        let mut wire_steps = Vec::new();
        let mut drafts = Vec::new();
        for (draft, token, read) in &steps {
            let from = draft.downcast_ref::<Arc<Held>>();
            let from = from.filter(|held| held.is_of(ledger));
            let new = ledger.hold(epoch);
            wire_steps.push(DraftingStep {
                from: from.ok_or_else(foreign_state)?.id,
                token: *token,
                read: read.into(),
                new: new.id,
            });
            drafts.push(QwenDraft::new(new));
        }
        let work = Work::Draft(Drafting {
            steps: wire_steps,
            readings: Vec::new(),
        });
        // The engine starts the tasks of a failed pass again, and their streams go on.
        let Some(Work::Draft(drafting)) = self.connection.send(epoch, work, steps).wait()? else {
            return Err(Error::new(ErrorKind::Device, "a stage lost a draft"));
        };
        let pairs = drafts.into_iter().zip(drafting.readings);
        pairs
            .map(|(draft, reading)| Ok((draft, Result::from(reading)?)))
            .collect()
    }
}
