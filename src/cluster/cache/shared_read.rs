//! One source's GETs, shared among everybody who wants them at about the same time.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;

use crate::model::decide::Freshness;

/// How long a reader waits for another's request before it sends its own. Otherwise one slow answer
/// would use up everybody's time.
const LONGEST_WAIT: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct SharedRead<T> {
    state: Mutex<State<T>>,
    /// Held while a request is under way, so that all who come meanwhile can share the next.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State<T> {
    sent: u64,
    /// With the number of the request that brought it.
    latest: Option<(u64, T)>,
}

impl<T> State<T> {
    fn next_number(&mut self) -> u64 {
        self.sent += 1;
        self.sent
    }

    fn keep(&mut self, number: u64, answer: T) {
        if self.latest.as_ref().is_none_or(|(kept, _)| *kept < number) {
            self.latest = Some((number, answer));
        }
    }
}

impl<T: Clone> SharedRead<T> {
    /// Starts with `answer`, which no request that is under way elsewhere can replace.
    pub fn holding(answer: T) -> Self {
        Self { state: Mutex::new(State { sent: 1, latest: Some((1, answer)) }), turn: tokio::sync::Mutex::default() }
    }

    pub fn latest(&self) -> Option<T> {
        self.since(0)
    }

    /// A live read takes only the answer to a request that was sent after it began.
    pub async fn get<E>(&self, freshness: Freshness, request: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let too_early = if freshness == Freshness::Live { self.state.lock().sent } else { 0 };
        if let Some(answer) = self.since(too_early) {
            return Ok(answer);
        }
        let _turn = tokio::time::timeout(LONGEST_WAIT, self.turn.lock()).await;
        if let Some(answer) = self.since(too_early) {
            return Ok(answer);
        }
        let number = self.state.lock().next_number();
        let answer = request.await?;
        self.state.lock().keep(number, answer.clone());
        Ok(answer)
    }

    fn since(&self, too_early: u64) -> Option<T> {
        self.state.lock().latest.clone().filter(|(number, _)| *number > too_early).map(|(_, answer)| answer)
    }
}

/// Shared reads that last only for as long as somebody waits for them.
pub struct UnderWay<K, T>(HashMap<K, Weak<SharedRead<T>>>);

impl<K, T> Default for UnderWay<K, T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Eq, T: Default> UnderWay<K, T> {
    pub fn join(&mut self, key: K) -> Arc<SharedRead<T>> {
        self.0.retain(|_, read| read.strong_count() > 0);
        let under_way = self.0.entry(key).or_default();
        let read = under_way.upgrade().unwrap_or_default();
        *under_way = Arc::downgrade(&read);
        read
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::{Freshness::*, *};

    /// Each reader comes at a millisecond, and says how long its own request would take. An answer
    /// is the millisecond in which its request was sent.
    async fn answers<const N: usize>(readers: [(u64, Freshness, u64); N]) -> Vec<u128> {
        let (read, start) = (SharedRead::default(), Instant::now());
        let reader = async |(comes, freshness, takes)| {
            sleep(Duration::from_millis(comes)).await;
            let request = async {
                let sent = start.elapsed().as_millis();
                sleep(Duration::from_millis(takes)).await;
                Ok::<_, ()>(sent)
            };
            read.get(freshness, request).await.unwrap()
        };
        join_all(readers.map(reader)).await
    }

    #[tokio::test(start_paused = true)]
    async fn live_reads_share_a_request_but_none_that_was_sent_before_them() {
        let readers = [(1, Watched), (2, Watched), (3, Live), (4, Live), (12, Watched), (13, Live), (50, Watched)];
        assert_eq!(answers(readers.map(|(at, freshness)| (at, freshness, 10))).await, [1, 1, 11, 11, 1, 21, 21]);
    }

    #[tokio::test]
    async fn an_answer_that_is_held_serves_no_live_read() {
        let read = SharedRead::holding("held");
        assert_eq!(read.get(Watched, async { Ok::<_, ()>("sent") }).await, Ok("held"));
        assert_eq!(read.get(Live, async { Ok::<_, ()>("sent") }).await, Ok("sent"));
        assert_eq!(read.latest(), Some("sent"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_answer_holds_up_no_other_and_replaces_no_newer_one() {
        assert_eq!(answers([(0, Live, 9000), (5, Live, 10), (9500, Watched, 10)]).await, [0, 205, 205]);
    }
}
