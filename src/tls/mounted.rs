//! A certificate that somebody else renews, such as cert-manager.

use std::{path::Path, time::Duration};

use anyhow::Context as _;
use tracing::{info, warn};

use super::serving::Serving;

/// The kubelet swaps a symlink, which file notifications report unreliably, so this polls.
const POLL: Duration = Duration::from_secs(1);

/// Keeps `serving` supplied with the pair in `directory`.
pub async fn supply(directory: &Path, serving: &Serving) {
    let read = |name| std::fs::read(directory.join(name)).with_context(|| format!("cannot read {name}"));
    let mut tried = None;
    loop {
        let files = read("tls.crt").and_then(|chain| Ok((chain, read("tls.key")?))).map_err(|why| format!("{why:#}"));
        if tried.as_ref() != Some(&files) {
            let installed =
                files.clone().and_then(|(chain, key)| serving.install(&chain, &key).map_err(|why| format!("{why:#}")));
            match installed {
                Ok(expires) => info!(%expires, "serving the certificate in {}", directory.display()),
                Err(why) => {
                    warn!("cannot use the certificate in {}: {why}; keeping the last good one", directory.display());
                }
            }
            tried = Some(files);
        }
        tokio::time::sleep(POLL).await;
    }
}
