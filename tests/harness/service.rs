//! A stand-in for a Service: it hands each new connection to one of the replicas that are ready.

use std::sync::{Arc, Mutex};

use tokio::net::{TcpListener, TcpStream};

use super::{RUNTIME, process::free_port};

pub struct Service {
    pub port: u16,
    endpoints: Arc<Mutex<Vec<u16>>>,
    task: tokio::task::JoinHandle<()>,
}

impl Service {
    pub fn start() -> Self {
        let (port, endpoints) = (free_port(), Arc::<Mutex<Vec<u16>>>::default());
        let (listener, known) = (RUNTIME.block_on(TcpListener::bind(("127.0.0.1", port))).unwrap(), endpoints.clone());
        let task = RUNTIME.spawn(async move {
            for turn in 0.. {
                let (mut caller, _) = listener.accept().await.unwrap();
                let endpoints = known.lock().unwrap().clone();
                let Some(&endpoint) = endpoints.get(turn % endpoints.len().max(1)) else { continue };
                tokio::spawn(async move {
                    let mut replica = TcpStream::connect(("127.0.0.1", endpoint)).await?;
                    caller.set_nodelay(true).and(replica.set_nodelay(true))?;
                    tokio::io::copy_bidirectional(&mut caller, &mut replica).await
                });
            }
        });
        Self { port, endpoints, task }
    }

    pub fn flag(&self) -> String {
        format!("--admission-url=https://127.0.0.1:{}", self.port)
    }

    pub fn route(&self, ports: impl IntoIterator<Item = u16>) {
        *self.endpoints.lock().unwrap() = ports.into_iter().collect();
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.task.abort();
    }
}
