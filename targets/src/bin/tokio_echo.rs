//! A tokio echo server and many client tasks, in one process, on loopback.
//!
//! Look for how few OS threads carry all the tasks. The workers and the blocking pool have one name but wait
//! differently, and their idle parking is not contention. Nothing is wrong with this program.

use std::cell::Cell;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use targets::measure::{print_nanos_per_op, timed};
use targets::{args::Args, os, threads, truth};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::{runtime, task};

/// The tasks share these, which keeps open files and ports few however many tasks there are.
const CONNECTIONS: usize = 64;
const TASKS_PER_BLOCKING_CALL: u64 = 200;
const BLOCKING_THREADS: usize = 4;

fn announce_thread(pool: &str) {
    thread_local!(static ANNOUNCED: Cell<bool> = const { Cell::new(false) });
    if !ANNOUNCED.replace(true) {
        truth!("pool_thread", { "tid": os::tid(), "name": os::thread_name(), "pool": pool });
    }
}

async fn echo(mut stream: TcpStream) -> io::Result<u64> {
    let (mut reader, mut writer) = stream.split();
    tokio::io::copy(&mut reader, &mut writer).await
}

async fn client(connection: Arc<Mutex<TcpStream>>, id: u64) -> io::Result<()> {
    let mut stream = connection.lock().await;
    stream.write_u64(id).await?;
    assert_eq!(stream.read_u64().await?, id);
    drop(stream);

    if id.is_multiple_of(TASKS_PER_BLOCKING_CALL) {
        let blocking_call = || {
            announce_thread("blocking");
            threads::sleep_ms(1);
        };
        task::spawn_blocking(blocking_call).await?;
    }
    Ok(())
}

async fn run(tasks: usize) -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let mut connections = Vec::new();
    for _ in 0..CONNECTIONS.min(tasks) {
        connections.push(Arc::new(Mutex::new(TcpStream::connect(listener.local_addr()?).await?)));
        task::spawn(echo(listener.accept().await?.0));
    }

    let assigned = connections.iter().cycle().zip(0..tasks as u64);
    let clients: Vec<_> =
        assigned.map(|(connection, id)| task::spawn(client(Arc::clone(connection), id))).collect();
    for client in clients {
        client.await??;
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let mut args = Args::new("tokio_echo [TASKS]");
    let tasks = args.number("TASKS", 10_000, 1..=1_000_000);
    args.finish();

    let runtime = runtime::Builder::new_multi_thread()
        .enable_io()
        .max_blocking_threads(BLOCKING_THREADS)
        .on_thread_park(|| announce_thread("worker"))
        .build()?;
    // As a task, so that the main thread waits once and not for each client.
    let (outcome, elapsed) = timed(|| runtime.block_on(runtime.spawn(run(tasks))));
    outcome??;
    drop(runtime);

    truth!("loop", { "name": "echo", "count": tasks, "elapsed_ns": elapsed.as_nanos() });
    print_nanos_per_op(elapsed, tasks);
    Ok(())
}
