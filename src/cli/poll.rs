//! Looking at the cluster again and again, for the commands that wait.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::output::Progress;
use crate::cluster::client::Error;

const PACE: Duration = Duration::from_millis(500);

/// Its line is wiped when it is dropped.
#[derive(Default)]
pub struct Poll {
    /// Before the next look. The first has none.
    pause: Duration,
    is_sparing: bool,
    pub line: Progress,
}

impl Poll {
    /// For a caller that may miss steps on the way. What takes long to look at is then looked at less often.
    pub fn sparing() -> Self {
        Self { is_sparing: true, ..Self::default() }
    }

    pub async fn once<T>(&mut self, look: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        sleep(self.pause).await;
        let began = Instant::now();
        let seen = look.await;
        self.pause = PACE.max(if self.is_sparing && seen.is_ok() { 2 * began.elapsed() } else { self.pause });
        seen
    }

    /// The same, but it waits out an API server that is away. The caller sets the deadline.
    pub async fn patiently<T>(&mut self, mut look: impl AsyncFnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
        loop {
            match self.once(look()).await {
                Err(error) if error.downcast_ref().is_some_and(Error::is_passing) => self.line.show(&error.to_string()),
                seen => return seen,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn slow_looks_are_spaced_out_and_only_an_outage_is_waited_out() {
        let (mut poll, began, mut times) = (Poll::sparing(), Instant::now(), Vec::new());
        let mut look = async || {
            times.push(began.elapsed().as_millis());
            sleep(Duration::from_secs(1)).await;
            match times.len() {
                1 => Err(Error::new("list", "pods", "no answer").into()),
                2 => Ok(()),
                _ => Err(anyhow!("there is no such workload")),
            }
        };
        assert!(poll.patiently(&mut look).await.is_ok() && poll.patiently(&mut look).await.is_err());
        assert_eq!(times, [0, 1500, 4500]);
    }
}
