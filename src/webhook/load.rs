//! Bounds on what callers can make the webhook hold. Past them it sheds load, which to the API
//! server is a call that failed.
//!
//! There are two budgets, each with two pools, and no two of the four can be merged:
//!
//! - A review holds its body while it waits for memory to parse it. With one budget, bodies could fill
//!   it and all wait for each other. Nor can one reservation cover both: a body's parsed size is
//!   known only once it has arrived, and may be a hundred times as much.
//! - Waiters are served in order. With one pool, a usual review would wait behind a flood of large ones.

use std::{future, io, net::SocketAddr, pin::pin, time::Duration};

use axum_server::{Handle, accept::Accept};
use tokio::{
    net::TcpStream,
    sync::{Notify, Semaphore, SemaphorePermit},
    time::{Instant, timeout_at},
};

use crate::model::json::MAX_PARSED_BYTES;

const CONNECTIONS: usize = 512;
/// A review waits this long for memory only when others hold it during slow reads, and not in a burst.
const SHORTAGE: Duration = Duration::from_millis(500);

/// Closes a new connection while too many are open.
#[derive(Clone)]
pub struct ConnectionLimit(pub Handle<SocketAddr>);

impl<S> Accept<TcpStream, S> for ConnectionLimit {
    type Stream = TcpStream;
    type Service = S;
    type Future = future::Ready<io::Result<(TcpStream, S)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        let is_full = self.0.connection_count() > CONNECTIONS;
        future::ready(if is_full {
            Err(io::ErrorKind::ConnectionRefused.into())
        } else {
            stream.set_nodelay(true).map(|()| (stream, service))
        })
    }
}

/// Memory, in two pools, so that a flood of large reviews keeps no usual one waiting.
pub struct Budget {
    usual: Pool,
    large: Pool,
    usual_up_to: usize,
    pub largest: usize,
}

struct Pool {
    bytes: Semaphore,
    shortage: Notify,
}

/// A share of a budget, until it is dropped.
pub struct Reservation<'a> {
    pool: &'a Pool,
    _bytes: SemaphorePermit<'a>,
}

impl Budget {
    /// For bodies, from their first byte.
    pub fn for_bodies() -> Self {
        Self::new(128 << 10, 16 << 20, 16 << 20)
    }

    /// For the objects that are parsed from them.
    pub fn for_objects() -> Self {
        Self::new(2 << 20, 24 << 20, MAX_PARSED_BYTES)
    }

    fn new(usual_up_to: usize, usual: usize, large: usize) -> Self {
        let pool = |bytes| Pool { bytes: Semaphore::new(bytes), shortage: Notify::new() };
        Self { usual: pool(usual), large: pool(large), usual_up_to, largest: large }
    }

    pub async fn take(&self, bytes: usize, deadline: Instant) -> Option<Reservation<'_>> {
        let pool = if bytes <= self.usual_up_to { &self.usual } else { &self.large };
        let mut granted = pin!(pool.bytes.acquire_many(bytes.try_into().ok()?));
        loop {
            match timeout_at(deadline.min(Instant::now() + SHORTAGE), &mut granted).await {
                Ok(bytes) => return Some(Reservation { pool, _bytes: bytes.ok()? }),
                Err(_) if Instant::now() >= deadline => return None,
                Err(_) => pool.shortage.notify_waiters(),
            }
        }
    }
}

impl Reservation<'_> {
    /// Returns once another review has waited [`SHORTAGE`] for memory from the same pool.
    pub async fn is_contended(&self) {
        self.pool.shortage.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt as _, future::join_all};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_large_reviews_keeps_no_usual_one_waiting() {
        for (budget, large, usual) in
            [(Budget::for_bodies(), 7 << 20, 20 << 10), (Budget::for_objects(), 60 << 20, 1 << 20)]
        {
            let deadline = Instant::now() + Duration::from_secs(2);
            let mut flood = pin!(join_all((0..20).map(|_| budget.take(large, deadline))));
            assert!((&mut flood).now_or_never().is_none(), "most of the flood has to wait");
            assert!(budget.take(usual, deadline).now_or_never().flatten().is_some());
            assert!(flood.await.iter().flatten().count() * large <= budget.largest);
        }
    }
}
