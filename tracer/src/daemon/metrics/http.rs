//! Just enough HTTP for a scrape: one `GET /metrics` for each connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use prometheus_client::encoding::{prometheus_text, text};
use prometheus_client::registry::Registry;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::Metrics;
use crate::daemon::ACCEPT_PAUSE;

const MAX_SCRAPES: usize = 32;
const MAX_REQUEST: u64 = 8 << 10;
const SCRAPE_TIME: Duration = Duration::from_secs(5);

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PLAIN: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn bind(addr: SocketAddr) -> Result<std::net::TcpListener> {
    let listener = std::net::TcpListener::bind(addr).with_context(|| {
        format!("cannot serve metrics at {addr} (choose another with --metrics)")
    })?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

pub async fn serve(listener: TcpListener, metrics: Metrics) {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(metrics));
    let (registry, room) = (Arc::new(registry), Arc::new(Semaphore::new(MAX_SCRAPES)));
    while let Ok(permit) = room.clone().acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let registry = registry.clone();
        tokio::spawn(async move {
            // A scraper that fails knows it, and one that is hostile is not to fill the log.
            let _ = timeout(SCRAPE_TIME, answer(socket, &registry)).await;
            drop(permit);
        });
    }
}

async fn answer(mut socket: TcpStream, registry: &Registry) -> Result<()> {
    let mut lines = BufReader::new((&mut socket).take(MAX_REQUEST)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    let mut takes_open_metrics = false;
    while let Some(header) = lines.next_line().await?.filter(|line| !line.is_empty()) {
        let header = header.to_ascii_lowercase();
        takes_open_metrics |= header.starts_with("accept:") && header.contains("openmetrics-text");
    }
    let mut body = String::new();
    let (status, kind) = match request.split([' ', '?']).take(2).collect::<Vec<_>>()[..] {
        ["GET", "/metrics"] if takes_open_metrics => {
            text::encode(&mut body, registry).map(|()| ("200 OK", OPEN_METRICS))?
        }
        ["GET", "/metrics"] => {
            prometheus_text::encode(&mut body, registry).map(|()| ("200 OK", PLAIN))?
        }
        _ => {
            body.push_str("there is only GET /metrics\n");
            ("404 Not Found", "text/plain")
        }
    };
    let len = body.len();
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {len}\r\nConnection: close\r\n\r\n"
    );
    Ok(socket.write_all((head + &body).as_bytes()).await?)
}
