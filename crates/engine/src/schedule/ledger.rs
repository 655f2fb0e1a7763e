//! One limit on the memory of several models, each of whose own budget might take it all.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::prefix::PrefixCache;
use crate::types::sync::lock;

/// Of all models that share a limit with any other.
static ACCOUNTS: Mutex<Vec<Weak<Account>>> = Mutex::new(Vec::new());

/// One model's memory. Its prefixes are here so that another model can drop them while it sleeps.
pub(super) struct Account {
    limit: Option<usize>,
    weights: usize,
    running: AtomicUsize,
    prefixes: Mutex<PrefixCache>,
}

impl Account {
    /// It shares `limit` with the other accounts that have the same.
    pub(super) fn open(limit: Option<usize>, weights: usize) -> Arc<Self> {
        let account =
            Arc::new(Self { limit, weights, running: 0.into(), prefixes: Mutex::default() });
        if limit.is_some() {
            let mut accounts = lock(&ACCOUNTS);
            accounts.retain(|other| other.strong_count() > 0);
            accounts.push(Arc::downgrade(&account));
        }
        account
    }

    pub(super) fn prefixes(&self) -> MutexGuard<'_, PrefixCache> {
        lock(&self.prefixes)
    }

    /// Itself, and those that share its limit.
    fn group(self: &Arc<Self>) -> Vec<Arc<Self>> {
        if self.limit.is_none() {
            return vec![Arc::clone(self)];
        }
        lock(&ACCOUNTS)
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|it| it.limit == self.limit)
            .collect()
    }

    /// Drops the oldest prefix of the model that has the most in them. Says whether there was any.
    pub(super) fn drop_prefix(self: &Arc<Self>) -> bool {
        let richest = self.group().into_iter().max_by_key(|account| account.prefixes().bytes());
        richest.is_some_and(|account| account.prefixes().drop_oldest())
    }

    /// Records what its running jobs hold, and drops prefixes until all models fit.
    ///
    /// Returns false if its jobs have grown into memory that other models' jobs hold. Alone, they
    /// are bound only by their own model's budget.
    pub(super) fn settle(self: &Arc<Self>, running: usize) -> bool {
        let before = self.running.swap(running, Relaxed);
        let Some(limit) = self.limit.filter(|_| running != before) else { return true };
        let group = self.group();
        let held = |it: &Arc<Self>| it.weights + it.running.load(Relaxed) + it.prefixes().bytes();
        while group.iter().map(held).sum::<usize>() > limit {
            if !self.drop_prefix() {
                let busy = group.iter().filter(|account| account.running.load(Relaxed) > 0).count();
                return running < before || busy < 2;
            }
        }
        true
    }
}
