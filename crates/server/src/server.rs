use std::net::{SocketAddr, TcpListener};
use std::thread::{self, JoinHandle};

use axum::serve::ListenerExt;
use furcate_core::{Error, ErrorKind, Result};
use furcate_engine::{Engine, Handle};
use tokio::sync::watch;

use crate::origin::Exposure;
use crate::routes::exposed_router;
use crate::{ServeOptions, lanes};

/// A running server. Dropping it stops it, as [`stop`](Self::stop) does.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    stopping: watch::Sender<bool>,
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
        let failed = |error: std::io::Error| {
            let message = format!("cannot start the server: {error}");
            Error::new(ErrorKind::Io, message).with_source(error)
        };
        let address = listener.local_addr().map_err(failed)?;
        let is_loopback = address.ip().to_canonical().is_loopback();
        let exposure = if is_loopback {
            Exposure::Loopback
        } else {
            Exposure::Network
        };
        let router = exposed_router(handle, options, exposure)?;
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime
            .worker_threads(2)
            .max_blocking_threads(lanes::THREADS)
            .enable_all();

        let (stopping, grace) = (watch::Sender::new(false), options.grace);
        let [mut closing, mut ending] = [(); 2].map(|()| stopping.subscribe());
        let runtime = listener
            .set_nonblocking(true)
            .and_then(|()| runtime.build())
            .map_err(failed)?;
        let listener = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(listener).map_err(failed)?
        };
        let http = move || {
            let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
            let closed = async move { drop(closing.changed().await) };
            runtime.block_on(async {
                let out_of_grace = async {
                    ending.changed().await.ok();
                    tokio::time::sleep(grace).await;
                };
                tokio::select! {
                    _ = axum::serve(listener, router).with_graceful_shutdown(closed) => {}
                    () = out_of_grace => {}
                }
            });
        };
        let thread = thread::Builder::new()
            .name("furcate-http".to_owned())
            .spawn(http);
        Ok(Self {
            address,
            stopping,
            thread: Some(thread.map_err(failed)?),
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
        self.stopping.send_replace(true);
        self.thread.take().map(JoinHandle::join);
    }
}
