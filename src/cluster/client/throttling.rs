//! Waiting out a busy API server, for callers that have no retries of their own.

use std::time::Duration;

use backon::BackoffBuilder as _;
use http::{Method, Request, Response, StatusCode};
use kube::{Client, client::Body};
use tokio::time::{Instant, sleep, timeout};
use tower::service_fn;

use crate::retry;

/// No retry begins later than this after the first attempt.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// As many as kubectl makes.
const RETRIES: usize = 10;
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

/// When it gives up, the caller gets the server's last answer.
pub fn patient(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    Client::new(service_fn(move |request| send(client.clone(), request)), namespace)
}

/// Limits each attempt by itself.
pub fn answering_within(deadline: Duration, client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = move |request| {
        let client = client.clone();
        async move {
            let answer = timeout(deadline, client.send(request)).await;
            answer.unwrap_or_else(|_| Err(kube::Error::Service(format!("no answer within {deadline:?}").into())))
        }
    };
    Client::new(service_fn(send), namespace)
}

async fn send(client: Client, request: Request<Body>) -> kube::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head, body.collect_bytes().await?);
    let (began, mut backoffs) = (Instant::now(), retry::backoff(LONGEST_BACKOFF).with_max_times(RETRIES).build());
    loop {
        let response = client.send(request.clone().map(Body::from)).await?;
        let pause = backoffs.next().and_then(|backoff| pause_after(&response, request.method(), backoff));
        match pause.filter(|pause| began.elapsed().saturating_add(*pause) <= PATIENCE) {
            Some(pause) => sleep(pause).await,
            None => return Ok(response),
        }
    }
}

/// A 429 means that nothing was done. After a 5xx a write may have been stored, so only a read is repeated.
fn pause_after(response: &Response<Body>, method: &Method, backoff: Duration) -> Option<Duration> {
    let asked = retry::asked_for(response.headers());
    match response.status() {
        StatusCode::TOO_MANY_REQUESTS => asked.or(Some(backoff)),
        status if status.is_server_error() && method == Method::GET => asked,
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, sync::Arc};

    use http::header::RETRY_AFTER;
    use parking_lot::Mutex;

    use super::*;

    /// The second at which each attempt reaches a server that always gives the same answer.
    async fn attempts(method: Method, status: u16, retry_after: Option<u64>) -> Vec<u64> {
        let (began, seconds) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
        let seen = seconds.clone();
        let server = service_fn(move |request: Request<Body>| {
            seen.lock().push(began.elapsed().as_secs());
            async move {
                assert_eq!(request.into_body().collect_bytes().await.unwrap(), "body");
                let mut response = Response::builder().status(status).body(Body::empty()).unwrap();
                response.headers_mut().extend(retry_after.map(|seconds| (RETRY_AFTER, seconds.into())));
                Ok::<_, Infallible>(response)
            }
        });
        let request = Request::builder().method(method).body(b"body".to_vec().into()).unwrap();
        assert_eq!(patient(Client::new(server, "default")).send(request).await.unwrap().status(), status);
        seconds.lock().clone()
    }

    #[tokio::test(start_paused = true)]
    async fn retries_come_when_the_server_asks_and_are_bounded_in_number_and_time() {
        assert_eq!(attempts(Method::PATCH, 429, Some(1)).await, (0..=10).collect::<Vec<_>>());
        assert_eq!(attempts(Method::GET, 429, Some(12)).await, [0, 12, 24]);
        assert_eq!(attempts(Method::GET, 429, Some(u64::MAX)).await, [0]);
        let unasked = attempts(Method::GET, 429, None).await;
        assert!(unasked.len() > 5 && (15..=30).contains(unasked.last().unwrap()), "{unasked:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_server_gets_one_attempt_and_no_longer() {
        let silent = service_fn(|_: Request<Body>| std::future::pending::<Result<Response<Body>, Infallible>>());
        let (began, client) =
            (Instant::now(), answering_within(Duration::from_secs(15), Client::new(silent, "default")));
        assert!(patient(client).send(Request::new(Body::empty())).await.is_err());
        assert_eq!(began.elapsed().as_secs(), 15);
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_may_have_been_stored_is_not_repeated() {
        assert_eq!(attempts(Method::PATCH, 504, Some(20)).await, [0]);
        assert_eq!(attempts(Method::GET, 504, Some(20)).await, [0, 20]);
        assert_eq!(attempts(Method::GET, 500, None).await, [0]);
    }
}
