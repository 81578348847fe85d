//! Something that a process gets and should give back: memory, descriptors or threads.
//!
//! Its level is known exactly, and who got each piece only from samples. So each function has an
//! account, and the one to blame for a rise is the one whose account rose most in that time.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use tracer_record::Nanos;

use super::backtrace::Backtrace;
use super::snapshot::Leak;
use super::trend::Trend;

const MAX_ACCOUNTS: usize = 256;

#[derive(Default)]
pub struct ResourceUsage {
    pub level: Trend,
    accounts: FxHashMap<u64, Account>,
}

struct Account {
    stack: Rc<Backtrace>,
    held: Trend,
}

/// What one sampled piece has added to an account.
#[derive(Clone, Copy)]
pub struct Charge {
    account: u64,
    pub amount: u64,
}

impl ResourceUsage {
    /// Opens an account for the stack's function, and adds nothing to it yet.
    pub fn bill(&mut self, stack: &Rc<Backtrace>, amount: u64) -> Option<Charge> {
        let key = stack.function_key()?;
        if self.accounts.len() >= MAX_ACCOUNTS && !self.accounts.contains_key(&key) {
            let (&least, _) =
                self.accounts.iter().min_by_key(|&(key, account)| (account.held.level(), key))?;
            self.accounts.remove(&least);
        }
        let new = || Account { stack: stack.clone(), held: Trend::default() };
        self.accounts.entry(key).or_insert_with(new).stack = stack.clone();
        Some(Charge { account: key, amount })
    }

    pub fn take(&mut self, ts: Nanos, charge: Charge) {
        if let Some(Account { held, .. }) = self.accounts.get_mut(&charge.account) {
            held.set(ts, held.level().saturating_add(charge.amount));
        }
    }

    pub fn give_back(&mut self, ts: Nanos, charge: Charge) {
        if let Some(Account { held, .. }) = self.accounts.get_mut(&charge.account) {
            held.set(ts, held.level().saturating_sub(charge.amount));
        }
    }

    /// Forgets the past, as when the level has jumped for reasons of our own.
    pub fn restart(&mut self, ts: Nanos, level: u64) {
        self.level = Trend::default();
        self.level.set(ts, level);
    }

    pub fn describe(&self, now: Nanos) -> Leak {
        let rise = self.level.rise(now);
        let gain = |account: &Account| match rise {
            // A level that is sampled still shows its peak while the program is giving it all back.
            Some(rise) => {
                let at_the_end = account.held.highest(rise.ended - rise.time() / 4, rise.ended);
                at_the_end.saturating_sub(account.held.highest(rise.began, rise.began))
            }
            None => account.held.level(),
        };
        let total = self.accounts.values().map(gain).fold(0, u64::saturating_add);
        let largest = self.accounts.iter().max_by_key(|&(key, account)| (gain(account), key));
        let culprit = largest.and_then(|(_, account)| account.stack.culprit(gain(account), total));
        Leak { rise, culprit: culprit.filter(|culprit| culprit.amount > 0) }
    }
}
