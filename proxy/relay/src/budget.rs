//! The memory budget that all connections share for heads that are still arriving.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::{Category, Failure, Side};

/// A head of the usual size is never refused, so that a few large ones cannot lock everybody out.
const ALWAYS_ALLOWED: usize = 8 << 10;

pub(crate) struct HeadBudget {
    limit: usize,
    used: AtomicUsize,
}

/// One connection's part of the budget, given back when dropped.
pub(crate) struct BudgetShare {
    budget: Arc<HeadBudget>,
    held: usize,
}

impl HeadBudget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0) })
    }

    pub fn share(self: &Arc<Self>) -> BudgetShare {
        BudgetShare { budget: self.clone(), held: 0 }
    }
}

impl BudgetShare {
    /// Changes this share to `bytes`. After an error the share is empty, and the caller must drop the bytes.
    pub fn hold(&mut self, bytes: usize) -> Result<(), Failure> {
        let before = std::mem::replace(&mut self.held, bytes);
        if bytes <= before {
            self.give_back(before - bytes);
            return Ok(());
        }
        let HeadBudget { limit, used } = &*self.budget;
        let total = used.fetch_add(bytes - before, Relaxed) + bytes - before;
        if total <= *limit || bytes <= ALWAYS_ALLOWED {
            return Ok(());
        }
        let detail = format!("unfinished heads together are over the limit of {limit} bytes (their part of `memory`)");
        self.held = 0;
        self.give_back(bytes);
        Err(Failure::new(Side::Recorder, Category::HeadTooLarge, detail))
    }

    fn give_back(&self, bytes: usize) {
        if bytes > 0 {
            self.budget.used.fetch_sub(bytes, Relaxed);
        }
    }
}

impl Drop for BudgetShare {
    fn drop(&mut self) {
        self.give_back(self.held);
    }
}
