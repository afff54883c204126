use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use axum::serve::ListenerExt;
use furcate_core::{Error, ErrorKind, Result};
use furcate_engine::Engine;
use tokio::sync::watch;

use crate::service::Service;
use crate::{ServeOptions, routes, worker};

/// The threads that parse and tokenize. More would only take cores from the model.
const PREPARING_THREADS: usize = 4;

/// A running server. Dropping it stops it, as [`stop`](Self::stop) does.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    stopping: watch::Sender<bool>,
    threads: Vec<JoinHandle<()>>,
}

impl Server {
    /// Starts serving `engine` on `listener`, and returns at once.
    pub fn start(engine: &Engine, listener: TcpListener, options: &ServeOptions) -> Result<Self> {
        let failed = |error| Error::new(ErrorKind::Io, format!("cannot start the server: {error}"));
        let (orders, inbox) = std::sync::mpsc::channel();
        let service = Arc::new(Service::new(engine, options, orders)?);
        let (metrics, router) = (service.metrics.clone(), routes::router(service)?);
        let address = listener.local_addr().map_err(failed)?;
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime =
            runtime.worker_threads(2).max_blocking_threads(PREPARING_THREADS).enable_all();

        let (stopping, grace) = (watch::Sender::new(false), options.grace);
        let [mut closing, mut ending] = [(); 2].map(|()| stopping.subscribe());
        let runtime =
            listener.set_nonblocking(true).and_then(|()| runtime.build()).map_err(failed)?;
        let listener = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(listener).map_err(failed)?
        };
        let http = move || {
            let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
            let closed = async move { drop(closing.changed().await) };
            runtime.block_on(async {
                tokio::select! {
                    _ = axum::serve(listener, router).with_graceful_shutdown(closed) => {}
                    () = async { drop(ending.changed().await); tokio::time::sleep(grace).await } => {}
                }
            });
        };
        let (engine, generate) = (engine.clone(), options.generate.clone());
        let model = move || worker::run(&engine, &generate, &inbox, &metrics);
        let named = |name: &str| thread::Builder::new().name(name.to_owned());
        let threads = [named("furcate-model").spawn(model), named("furcate-http").spawn(http)];
        Ok(Self {
            address,
            stopping,
            threads: threads.into_iter().collect::<Result<_, _>>().map_err(failed)?,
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
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
