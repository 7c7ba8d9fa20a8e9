//! What bears on every workload of a survey: is restamp running, is there a freeze, and what does restamp complain of?

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    cli::{area::Area, forbidden::Forbidden},
    cluster::{
        client::{Api, Query, Resource},
        own::{lease, secret},
    },
    model::{annotation::FREEZE, json::Lenient, source::HashingKey, text::list, time::by_server_clock},
};

/// A caller with rights in one namespace sees little of it, and is told nothing of the rest.
pub struct Surroundings {
    /// By the API server's clock.
    pub now: Timestamp,
    pub key: Option<HashingKey>,
    pub restamp_is_down: bool,
    /// The latest Event about a write that keeps failing, by its workload's uid.
    pub failures: HashMap<String, (Timestamp, String)>,
    pub warnings: Vec<String>,
}

impl Surroundings {
    pub async fn read(api: &Api, area: &Area<'_>, system: &str) -> anyhow::Result<Self> {
        let local = Timestamp::now();
        let now = by_server_clock(api.server_time().await?, local);
        let key = Forbidden::ignore(secret::read::<HashingKey>(api, system).await)?;
        let restamp_is_down = Forbidden::ignore(lease::has_run_out(api, system, now).await)? == Some(true);

        let mut warnings = Vec::new();
        if restamp_is_down {
            warnings.push(format!(
                "restamp is not running: nobody holds its Lease in {system}, so no change restarts anything"
            ));
        } else if matches!(key, Some(None)) {
            warnings.push(format!("restamp is not running in {system}; if it runs elsewhere, pass --system-namespace"));
        }
        let (frozen, failures) = (&area.frozen, failures(api, area.namespace).await?);
        if frozen.contains(system)
            || (!area.includes(system) && Area::read(api, Some(system)).await?.frozen.contains(system))
        {
            warnings.push(format!("a freeze holds every restart: Namespace {system} has {FREEZE}"));
        } else if !frozen.is_empty() {
            warnings.push(format!("a freeze holds the restarts in {}; remove {FREEZE} there to end it", list(frozen)));
        }
        Ok(Self { now, key: key.flatten(), restamp_is_down, failures, warnings })
    }
}

async fn failures(api: &Api, namespace: Option<&str>) -> anyhow::Result<HashMap<String, (Timestamp, String)>> {
    let mut failures = HashMap::new();
    let add = |event: &Value| {
        let said = event.time("lastTimestamp").zip(event.text("message").map(str::to_owned));
        let is_failure = matches!(event.text("reason"), Some("Failed" | "CannotRecord"));
        if let Some((uid, said)) = event.text("involvedObject.uid").zip(said).filter(|_| is_failure)
            && failures.get(uid).is_none_or(|earlier| *earlier < said)
        {
            failures.insert(uid.to_owned(), said);
        }
    };
    let query = Query { fields: Some("source=restamp,type=Warning"), ..Query::default() };
    Forbidden::ignore(api.list(Resource::EVENTS.within(namespace), query, add).await)?;
    Ok(failures)
}
