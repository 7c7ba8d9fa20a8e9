//! Background tasks that must last as long as the process. Without one of them a replica would look
//! healthy, keep the Lease, and miss changes.

use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct Tasks {
    ended: watch::Sender<Option<String>>,
}

impl Tasks {
    pub fn spawn(&self, name: impl Into<String>, task: impl Future<Output = ()> + Send + 'static) {
        let (name, task, ended) = (name.into(), tokio::spawn(task), self.ended.clone());
        tokio::spawn(async move {
            let _ = task.await;
            ended.send_replace(Some(name));
        });
    }

    /// The name of a task that has returned or panicked.
    pub async fn any_ended(&self) -> String {
        let mut ended = self.ended.subscribe();
        ended.wait_for(Option::is_some).await.ok().and_then(|name| name.clone()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_task_that_returns_or_panics_is_noticed() {
        for panics in [false, true] {
            let tasks = Tasks::default();
            tasks.spawn("lasts", std::future::pending());
            assert!(tokio::time::timeout(Duration::from_mins(1), tasks.any_ended()).await.is_err());
            tasks.spawn("ends", async move { assert!(!panics) });
            assert_eq!(tasks.any_ended().await, "ends");
        }
    }
}
