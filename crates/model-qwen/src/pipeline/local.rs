//! The transport within one process: a thread for each stage.

use std::sync::mpsc::channel;

use furcate_core::thread::JoinOnDrop;
use furcate_core::{Error, ErrorKind, Result};

use super::link::Link;
use super::stage::Stage;
use crate::device::Device;

/// Starts a stage on each device. They end when the link is closed. The CPU's stages divide its `threads`.
pub(super) fn start(link: &Link, devices: &[Device], threads: usize) -> Result<Vec<JoinOnDrop>> {
    let cpu_stages = devices.iter().filter(|&&device| device == Device::Cpu);
    let threads_each = (threads / cpu_stages.count().max(1)).max(1);
    let first_link = link.clone();
    let mut inbox: Box<dyn Iterator<Item = (u64, Vec<u8>)> + Send> =
        Box::new(std::iter::from_fn(move || first_link.next()));

    let mut started = Vec::new();
    for (index, &device) in devices.iter().enumerate() {
        let (to_next, from_this) = channel();
        let messages = std::mem::replace(&mut inbox, Box::new(from_this.into_iter()));
        let last_link = (index + 1 == devices.len()).then(|| link.clone());
        let work = move || {
            let mut stage = Stage::new(index, device, threads_each);
            for (epoch, message) in messages {
                let message = stage.run(&message);
                match &last_link {
                    Some(link) => link.deliver(epoch, message),
                    None => drop(to_next.send((epoch, message))),
                }
            }
        };
        match JoinOnDrop::spawn("furcate-stage", work) {
            Ok(thread) => started.push(thread),
            Err(error) => {
                let message = format!("cannot start a stage's thread: {error}");
                link.close(&message);
                return Err(Error::new(ErrorKind::Device, message));
            }
        }
    }
    Ok(started)
}
