//! A web service on loopback, with an ordinary fault behind most of its routes.
//!
//! Load `/ok` together with one of the others, and look for why `/ok` has become slow. Each route under
//! `/fixed` does the same work as its namesake, in the right way.

mod faults;
mod fixed;

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use targets::args::Args;
use tokio::net::TcpListener;
use tokio::runtime;

const WORKERS: usize = 2;

fn routes() -> Router {
    Router::new()
        .route("/ok", get(async || "ok\n"))
        .route("/sleep", get(faults::retry_later))
        .route("/fsync", get(faults::save_order))
        .route("/lock", get(faults::read_prices))
        .route("/hash", get(faults::log_in))
        .route("/transfer", get(faults::transfer))
        .route("/leak", get(faults::subscribe))
        .route("/fixed/sleep", get(fixed::retry_later))
        .route("/fixed/fsync", get(fixed::save_order))
        .route("/fixed/hash", get(fixed::log_in))
        .route("/fixed/transfer", get(fixed::transfer))
        .route("/fixed/leak", get(fixed::subscribe))
}

fn main() -> io::Result<()> {
    let mut args = Args::new("axum_service [PORT [SECONDS]]   (port 0 is any that is free)");
    let port = args.number("PORT", 3000, 0..=u16::MAX.into());
    let seconds = args.number("SECONDS", 30, 1..=86_400);
    args.finish();

    let runtime =
        runtime::Builder::new_multi_thread().worker_threads(WORKERS).enable_all().build()?;
    runtime.block_on(async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port as u16)).await?;
        println!("listening at http://{}", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, routes()).into_future());
        tokio::time::sleep(Duration::from_secs(seconds as u64)).await;
        Ok(())
    })
}
