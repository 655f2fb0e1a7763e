//! The socket, its connections, and the server's life from warm-up to its stop.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Notify, Semaphore};
use tokio_io_timeout::TimeoutStream;

use crate::routes::{App, router};
use crate::{Config, Error, ServedModel};

/// Further connections wait in the system's backlog.
const MAX_CONNECTIONS: usize = 900;
const BACKLOG: u32 = 1024;
/// For parsing, tokenizing, loading and receipts.
const MAX_BLOCKING_THREADS: usize = 8;
/// The pause after a failed `accept`, which usually means that file descriptors ran out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A server that has its port, and is about to run.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    app: Arc<App>,
    stopper: Stopper,
    runtime: Runtime,
}

/// Stops a server from any thread.
#[derive(Clone, Debug, Default)]
pub struct Stopper(Arc<Notify>);

impl Stopper {
    /// The server stops accepting, finishes its requests, and returns from [`Server::run`].
    pub fn stop(&self) {
        self.0.notify_one();
    }
}

impl Server {
    /// Takes the port. The first model serves the requests that name none, except that embeddings
    /// and rankings go to the first that is known to do them: see [`ServedModel::with_tasks`].
    pub fn bind(config: Config, models: Vec<ServedModel>) -> Result<Self, Error> {
        // One thread is enough to move tokens, and the cores belong to the model.
        let runtime = Builder::new_current_thread()
            .max_blocking_threads(MAX_BLOCKING_THREADS)
            .enable_all()
            .build()
            .map_err(Error::System)?;
        let listener = runtime
            .block_on(async { listen(config.address) })
            .map_err(|cause| Error::Listen { address: config.address, cause })?;
        let address = listener.local_addr().map_err(Error::System)?;
        let app = Arc::new(App::new(config, models)?);
        Ok(Self { listener, address, app, stopper: Stopper::default(), runtime })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A handle that stops it.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Serves until it is stopped. Meanwhile it warms up the first model, and then calls `on_ready`.
    pub fn run(self, on_ready: impl FnOnce()) -> Result<(), Error> {
        let Self { listener, app, stopper, runtime, .. } = self;
        let outcome = runtime.block_on(async {
            let connections = GracefulShutdown::new();
            let look_after_models = async {
                app.pool.warm(&app.pool.entries[0]).await?;
                app.ready.store(true, Relaxed);
                on_ready();
                app.pool.unload_idle_models().await
            };
            tokio::select! {
                error = look_after_models => return error,
                () = accept(listener, &app, &connections) => {}
                () = stopper.0.notified() => {}
            }
            connections.shutdown().await;
            Ok(())
        });
        // A model that is still loading is of no use to anybody now.
        runtime.shutdown_background();
        outcome
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this option would let another program take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn accept(listener: TcpListener, app: &Arc<App>, connections: &GracefulShutdown) {
    let service = TowerToHyperService::new(router(Arc::clone(app)));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(app.config.client_timeout);
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        // Each token is a small write, which must not wait for the next.
        let _ = socket.set_nodelay(true);
        let mut socket = TimeoutStream::new(socket);
        socket.set_write_timeout(Some(app.config.client_timeout));
        let connection = http.serve_connection(TokioIo::new(Box::pin(socket)), service.clone());
        let connection = connections.watch(connection);
        tokio::spawn(async move {
            // An error here is a client that left, stalled or spoke no HTTP.
            let _ = connection.await;
            drop(place);
        });
    }
}
