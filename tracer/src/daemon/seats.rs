//! A limit on how many may do something at once, in all and for each user.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Clone)]
pub struct Seats {
    in_all: usize,
    each: usize,
    /// The uid in each seat that is taken.
    taken: Arc<Mutex<Vec<u32>>>,
}

/// One place within the limit, which is free again once this is dropped.
pub struct Seat(Seats, u32);

#[derive(Debug, PartialEq, Eq)]
pub enum Full {
    InAll(usize),
    ForUser(usize),
}

impl Seats {
    pub fn new(in_all: usize, each: usize) -> Self {
        Self { in_all, each, taken: Arc::default() }
    }

    pub fn take(&self, uid: u32) -> Result<Seat, Full> {
        let mut taken = self.lock();
        if taken.len() >= self.in_all {
            return Err(Full::InAll(self.in_all));
        }
        if taken.iter().filter(|&&holder| holder == uid).count() >= self.each {
            return Err(Full::ForUser(self.each));
        }
        taken.push(uid);
        Ok(Seat(self.clone(), uid))
    }

    pub fn in_use(&self) -> usize {
        self.lock().len()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<u32>> {
        self.taken.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = self.0.lock();
        if let Some(index) = taken.iter().position(|&holder| holder == self.1) {
            taken.swap_remove(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_user_cannot_take_every_seat() {
        let seats = Seats::new(3, 2);
        let (first, _second) = (seats.take(1).unwrap(), seats.take(1).unwrap());
        assert_eq!(seats.take(1).err(), Some(Full::ForUser(2)));
        let _third = seats.take(2).unwrap();
        assert_eq!(seats.take(3).err(), Some(Full::InAll(3)));
        drop(first);
        assert!(seats.take(1).is_ok());
        assert_eq!(seats.in_use(), 2);
    }
}
