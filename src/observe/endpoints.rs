//! `/metrics`, `/livez` and `/readyz`.

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    routing::get,
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub trait Observed: Send + Sync + 'static {
    fn metrics(&self) -> String;
    /// `Err` with what it is waiting for.
    fn readiness(&self) -> Result<(), &'static str>;
}

pub async fn serve<O: Observed>(listener: std::net::TcpListener, observed: Arc<O>) -> std::io::Result<()> {
    let metrics =
        |State(observed): State<Arc<O>>| async move { ([(header::CONTENT_TYPE, OPEN_METRICS)], observed.metrics()) };
    let ready = |State(observed): State<Arc<O>>| async move {
        match observed.readiness() {
            Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
            Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}\n")),
        }
    };
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/livez", get(async || "ok\n"))
        // Where Reloader's manifests probe.
        .route("/live", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .with_state(observed);
    axum_server::from_tcp(listener)?.http1_only().serve(routes.into_make_service()).await
}
