//! Handlers that harm the requests around them.

use std::fs::File;
use std::hint::black_box;
use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, Once, PoisonError};
use std::time::Duration;
use std::{env, fs, process, thread};

use tokio::sync::{self, Notify};

pub const BACK_OFF: Duration = Duration::from_millis(25);

pub static ACCOUNTS: [sync::Mutex<i64>; 2] = [const { sync::Mutex::const_new(0) }; 2];
pub static NEWS: Notify = Notify::const_new();
static PRICES: Mutex<u64> = Mutex::new(0);

#[inline(never)]
fn back_off() {
    thread::sleep(BACK_OFF);
    black_box(());
}

pub async fn retry_later() -> &'static str {
    back_off();
    "retried\n"
}

#[inline(never)]
pub fn write_journal() -> io::Result<()> {
    // Beside the program, since a temporary folder may be in memory, where fsync does nothing.
    let path = env::current_exe()?.with_file_name(format!(
        "journal-{}-{:?}",
        process::id(),
        thread::current().id()
    ));
    let mut journal = File::create(&path)?;
    fs::remove_file(path)?;
    journal.write_all(&[b'.'; 1 << 18])?;
    journal.sync_all()
}

pub async fn save_order() -> String {
    format!("{:?}\n", write_journal())
}

#[inline(never)]
fn refresh_prices() {
    let mut prices = PRICES.lock().unwrap_or_else(PoisonError::into_inner);
    thread::sleep(Duration::from_millis(80));
    *prices += 1;
}

#[inline(never)]
fn current_price() -> u64 {
    *PRICES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub async fn read_prices() -> String {
    static REFRESHER: Once = Once::new();
    REFRESHER.call_once(|| {
        targets::threads::spawn("refresher", || {
            loop {
                refresh_prices();
                thread::sleep(Duration::from_millis(120));
            }
        });
    });
    format!("{}\n", current_price())
}

#[inline(never)]
pub fn hash_password() -> u64 {
    let mut hash = 1u64;
    for round in 0..40_000_000 {
        hash = black_box(hash.rotate_left(5) ^ round).wrapping_mul(0x9e37_79b9);
    }
    hash
}

pub async fn log_in() -> String {
    format!("{:x}\n", hash_password())
}

/// Every other transfer goes the other way.
pub fn next_accounts() -> (usize, usize) {
    static TRANSFERS: AtomicUsize = AtomicUsize::new(0);
    let from = TRANSFERS.fetch_add(1, Ordering::Relaxed) % 2;
    (from, 1 - from)
}

async fn move_money(from: usize, to: usize) {
    let mut source = ACCOUNTS[from].lock().await;
    tokio::time::sleep(Duration::from_millis(5)).await;
    let mut destination = ACCOUNTS[to].lock().await;
    *source -= 1;
    *destination += 1;
}

pub async fn transfer() -> String {
    let (from, to) = next_accounts();
    // In a task of its own, so that a client that hangs up cannot cancel it half done.
    format!("{:?}\n", tokio::spawn(move_money(from, to)).await)
}

async fn forward_news() {
    NEWS.notified().await;
}

pub async fn subscribe() -> &'static str {
    tokio::spawn(forward_news());
    tokio::time::sleep(Duration::from_millis(5)).await;
    "subscribed\n"
}
