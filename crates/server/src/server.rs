//! Runs the routes on a socket, on threads of their own.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use axum::Router;
use axum::serve::ListenerExt;
use furcate_core::{Error, ErrorKind, Result};
use furcate_engine::{Engine, Handle};
use tokio::sync::watch;

use crate::lanes;
use crate::options::ServeOptions;
use crate::origin::Exposure;
use crate::routes::exposed_router;
use crate::served_models::Models;

/// These threads only move bytes, so a few are enough, and the model keeps the other cores.
const IO_THREADS: usize = 2;

/// A running server. Dropping it stops it, as [`stop`](Self::stop) does.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    stop_signal: watch::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    /// Starts serving `engine` on `listener`, and returns at once.
    pub fn start(engine: &Engine, listener: TcpListener, options: &ServeOptions) -> Result<Self> {
        Self::start_with(&engine.spawn(&options.generate), listener, options)
    }

    /// The same for a handle, of any model. The options' `generate` plays no part.
    pub fn start_with(
        handle: &Handle,
        listener: TcpListener,
        options: &ServeOptions,
    ) -> Result<Self> {
        Self::start_models(&Models::of_one(handle), listener, options)
    }

    /// The same for several models, on one port.
    pub fn start_models(
        models: &Models,
        listener: TcpListener,
        options: &ServeOptions,
    ) -> Result<Self> {
        let address = listener.local_addr().map_err(cannot_start)?;
        let exposure = if address.ip().to_canonical().is_loopback() {
            Exposure::Loopback
        } else {
            Exposure::Network
        };
        let router = exposed_router(models, options, exposure)?;
        let (stop_signal, stop_receiver) = watch::channel(());
        let thread = spawn(listener, router, stop_receiver, options.grace).map_err(cannot_start)?;
        Ok(Self {
            address,
            stop_signal,
            thread: Some(thread),
        })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Takes no more connections, and waits for the requests under way, for at most the grace.
    pub fn stop(self) {}
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop_signal.send_replace(());
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}

fn cannot_start(error: io::Error) -> Error {
    let message = format!("cannot start the server: {error}");
    Error::new(ErrorKind::Io, message).with_source(error)
}

/// Starts the thread that owns the async runtime.
fn spawn(
    listener: TcpListener,
    router: Router,
    stop_signal: watch::Receiver<()>,
    grace: Duration,
) -> io::Result<JoinHandle<()>> {
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(IO_THREADS)
        .max_blocking_threads(lanes::TOTAL_THREADS)
        .enable_all()
        .build()?;
    let listener = {
        let _in_runtime = runtime.enter();
        tokio::net::TcpListener::from_std(listener)?
    };
    thread::Builder::new()
        .name("furcate-http".to_owned())
        .spawn(move || runtime.block_on(serve(listener, router, stop_signal, grace)))
}

/// Serves until the signal, and then until the last request ends or the grace does.
async fn serve(
    listener: tokio::net::TcpListener,
    router: Router,
    stop_signal: watch::Receiver<()>,
    grace: Duration,
) {
    // Nagle's algorithm would hold back each small event of a stream.
    let listener = listener.tap_io(|stream| {
        stream.set_nodelay(true).ok();
    });
    let server = axum::serve(listener, router).with_graceful_shutdown(wait(stop_signal.clone()));
    let end_of_grace = async {
        wait(stop_signal).await;
        tokio::time::sleep(grace).await;
    };
    tokio::select! {
        _ = server => {}
        () = end_of_grace => {}
    }
}

async fn wait(mut signal: watch::Receiver<()>) {
    signal.changed().await.ok();
}
