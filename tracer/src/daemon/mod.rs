//! `tracer daemon`: probes that stay loaded, for clients on a socket and for a workload of its own.
//!
//! One thread runs tokio, for signals, handshakes and metrics. Each trace has threads of its own.
//!
//! A request must come within 5 s, and at most 512 connections, or 64 of one user's, may be waiting to
//! make theirs. Scrapes are bounded likewise, to 32 at once, of 8 KiB and 5 s each. A stalled client
//! holds up to twice its buffer here, and then loses events of its own alone. At a stop, clients get 2
//! s to take their last events. A client gives up on a daemon that has been silent for 3 s while
//! suspended, or for 40 s otherwise.

mod access;
mod credentials;
mod dump_dir;
mod dumps;
mod listener;
mod metrics;
mod monitor;
mod new_findings;
mod pool;
mod seats;
mod session;
mod slow_requests;
mod stalls;
mod workload;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use access::Peer;
use anyhow::{Context, Result, anyhow, ensure};
use metrics::Metrics;
pub use monitor::Watch;
use pool::Pool;
use seats::Seats;
#[cfg(any(test, feature = "fuzz"))]
pub use session::request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};
use tracer_capture::Stop;
use tracer_capture::ebpf::support;
use tracer_capture::interrupt::Signals;
use tracer_capture::protocol::{self, Answer, Ask, Header};
pub use workload::Plan;
use workload::Workload;
use zerocopy::IntoBytes;

/// The most connections whose request has not been checked yet, in all and for each user.
const MAX_HANDSHAKES: (usize, usize) = (512, 64);
const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
/// How long a stop waits for clients to take the rest of their traces.
const FLUSH_TIME: Duration = Duration::from_secs(2);
/// The pause after a failed `accept`, which means that descriptors or memory have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Config {
    pub socket: PathBuf,
    pub group: Option<u32>,
    pub max_clients: usize,
    pub max_clients_per_user: usize,
    pub buffer_bytes: u32,
    pub metrics: Option<SocketAddr>,
    pub workload: Option<Plan>,
}

struct Shared {
    pool: Arc<Pool>,
    handshakes: Seats,
    clients: Seats,
    workload: Option<Workload>,
    stopping: Stop,
}

/// Serves until a signal comes.
pub fn run(config: Config) -> Result<()> {
    support::check()?;
    let signals = Signals::block()?;
    let (listener, socket_file) = listener::bind(&config.socket, config.group)?;
    let scrapes = config.metrics.map(metrics::http::bind).transpose()?;
    let clients = Seats::new(config.max_clients, config.max_clients_per_user);
    let metrics = Metrics::new(clients.clone());
    let workload =
        config.workload.map(|plan| Workload::start(plan, config.buffer_bytes, metrics.clone()));
    let (workload, workload_guard) = workload.transpose()?.unzip();
    let shared = Arc::new(Shared {
        // A daemon with a workload may never have a client.
        pool: Pool::load(workload.is_none().into(), config.buffer_bytes)?,
        handshakes: Seats::new(MAX_HANDSHAKES.0, MAX_HANDSHAKES.1),
        clients,
        workload,
        stopping: Stop::default(),
    });

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let (signals, listener) = (signals.into_stream()?, UnixListener::from_std(listener)?);
        if let Some(scrapes) = scrapes {
            log::info!("metrics are at http://{}/metrics", scrapes.local_addr()?);
            tokio::spawn(metrics::http::serve(scrapes.try_into()?, metrics));
        }
        log::info!("listening at {}", config.socket.display());
        tokio::select! {
            signal = signals.next() => signal.map(drop),
            never = accept(listener, &shared) => never,
        }
    });
    log::info!("stopping");
    drop(socket_file);
    shared.stopping.request();
    runtime.shutdown_timeout(FLUSH_TIME);
    drop(workload_guard);
    outcome
}

async fn accept(listener: UnixListener, shared: &Arc<Shared>) -> Result<()> {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => drop(tokio::spawn(handle_connection(shared.clone(), socket))),
            Err(error) => {
                log::warn!("cannot accept a client: {error}");
                sleep(ACCEPT_PAUSE).await;
            }
        }
        // Lets the newcomer be counted, and turned away, before the next one takes a descriptor.
        tokio::task::yield_now().await;
    }
}

async fn handle_connection(shared: Arc<Shared>, mut socket: UnixStream) -> Result<()> {
    let handshake = shared.handshakes.take(socket.peer_cred()?.uid());
    let asked = match handshake {
        Ok(handshake) => read_request(&mut socket).await.map(|ask| (ask, handshake)),
        Err(_) => Err(anyhow!("too many connections are waiting; try later")),
    };
    let socket = socket.into_std()?;
    match asked {
        Ok((Ask::Trace(trace), handshake)) => {
            socket.set_nonblocking(false)?;
            tokio::task::spawn_blocking(move || session::serve(&shared, socket, &trace, handshake));
        }
        Ok((Ask::Dump, _handshake)) => send_dump(&shared, socket).await?,
        Err(why) => session::refuse(&socket, &why),
    }
    Ok(())
}

async fn read_request(socket: &mut UnixStream) -> Result<Ask> {
    let read = async {
        let mut header = Header::default();
        socket.read_exact(header.as_mut_bytes()).await?;
        let mut body = vec![0; header.body_len()?];
        socket.read_exact(&mut body).await?;
        protocol::decode(&body)
    };
    timeout(HANDSHAKE_TIME, read).await.ok().context("no request came in time")?
}

async fn send_dump(shared: &Shared, socket: std::os::unix::net::UnixStream) -> Result<()> {
    match dump(shared, &socket).await {
        Ok(recording) => {
            let mut socket = UnixStream::from_std(socket)?;
            socket.write_all(&protocol::encode(&Answer::Accepted)?).await?;
            socket.write_all(&recording).await?;
        }
        Err(why) => session::refuse(&socket, &why),
    }
    Ok(())
}

async fn dump(shared: &Shared, socket: &std::os::unix::net::UnixStream) -> Result<Vec<u8>> {
    let peer = Peer::of(socket)?;
    let own = nix::unistd::Uid::effective();
    // The workload is traced unconfined, so its recording may name anyone's tasks.
    ensure!(
        peer.is_privileged || (peer.uid == own.as_raw() && !own.is_root()),
        "only root and the daemon's own user may dump its flight recorder; use sudo"
    );
    let workload = shared.workload.as_ref();
    workload
        .context("it has no workload to record; start it with a command or -p PID")?
        .dump()
        .await
}
