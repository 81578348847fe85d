//! The same handlers, mended.

use std::time::Duration;

use tokio::{task, time};

use crate::faults::{ACCOUNTS, BACK_OFF, NEWS, hash_password, next_accounts, write_journal};

pub async fn retry_later() -> &'static str {
    time::sleep(BACK_OFF).await;
    "retried\n"
}

pub async fn save_order() -> String {
    format!("{:?}\n", task::block_in_place(write_journal))
}

pub async fn log_in() -> String {
    format!("{:x?}\n", task::spawn_blocking(hash_password).await)
}

pub async fn transfer() -> &'static str {
    let (from, _) = next_accounts();
    let amount = if from == 0 { 1 } else { -1 };
    let mut first = ACCOUNTS[0].lock().await;
    time::sleep(Duration::from_millis(5)).await;
    let mut second = ACCOUNTS[1].lock().await;
    *first -= amount;
    *second += amount;
    "moved\n"
}

pub async fn subscribe() -> &'static str {
    task::spawn(time::timeout(Duration::from_millis(400), NEWS.notified()));
    time::sleep(Duration::from_millis(5)).await;
    "subscribed\n"
}
