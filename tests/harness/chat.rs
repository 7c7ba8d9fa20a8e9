//! An endpoint for notifications, on loopback.

use std::sync::{Arc, Mutex};

use axum::{Router, http::StatusCode};

use super::{RUNTIME, process::free_port, wait_for};

/// Answers 503 once, and keeps every body after that.
pub struct Chat {
    pub url: String,
    bodies: Arc<Mutex<Vec<String>>>,
}

impl Chat {
    pub fn start() -> Self {
        let (address, bodies) = (format!("127.0.0.1:{}", free_port()), Arc::<Mutex<Vec<String>>>::default());
        let (kept, is_warm) = (bodies.clone(), Arc::new(Mutex::new(false)));
        let receive = async move |body: String| {
            if !std::mem::replace(&mut *is_warm.lock().unwrap(), true) {
                return StatusCode::SERVICE_UNAVAILABLE;
            }
            kept.lock().unwrap().push(body);
            StatusCode::OK
        };
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind(&address)).unwrap();
        RUNTIME.spawn(axum::serve(listener, Router::new().fallback(receive)).into_future());
        Self { url: format!("http://{address}/hook/hunter2"), bodies }
    }

    pub fn bodies(&self) -> Vec<String> {
        self.bodies.lock().unwrap().clone()
    }

    /// Waits for a message that has all these parts.
    #[track_caller]
    pub fn await_message(&self, parts: &[&str]) {
        wait_for(&format!("a notification with {parts:?}"), || {
            let bodies = self.bodies();
            bodies
                .iter()
                .any(|body| parts.iter().all(|part| body.contains(part)))
                .then_some(())
                .ok_or(format!("{bodies:?}"))
        });
    }
}
