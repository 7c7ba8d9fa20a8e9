//! All that makes the API server call the webhook and believe it: the certificate, the CA behind
//! it, and the registration that names both.

use std::{path::PathBuf, sync::Arc};

use http::Uri;
use jiff::{SignedDuration, Timestamp};

use super::{
    manifest,
    registration::{self, Registration},
};
use crate::{
    cluster::{cache::watch::Watcher, own::OwnSecret},
    model::{policy::Scope, time::after},
    tls::{
        Serving,
        authority::{self, Authority},
        mounted,
    },
};

/// cert-manager does not backdate, and its clock may be a little ahead of this one.
const ISSUER_SKEW: SignedDuration = SignedDuration::from_mins(5);
const SUPPLY: &str = "the renewal of the serving certificate";

/// How the API server reaches this restamp, and where its certificate comes from.
pub struct Identity {
    pub namespace: String,
    /// `None` in a cluster, where it is the Service `restamp`.
    pub url: Option<Uri>,
    pub further_names: Vec<String>,
    /// `None` for restamp's own CA.
    pub mounted: Option<PathBuf>,
    pub ca_lifetime: SignedDuration,
}

pub struct Trust {
    pub serving: Arc<Serving>,
    mounted: Option<PathBuf>,
    authority: Option<OwnSecret<Authority>>,
    /// `None` where both the registration and its CA bundle come from elsewhere.
    registration: Option<Registration>,
    ca_lifetime: SignedDuration,
}

impl Trust {
    pub fn start(watcher: &Watcher, identity: &Identity, scope: &Scope, admits_pods: bool) -> anyhow::Result<Self> {
        let Identity { namespace, url, further_names, mounted, ca_lifetime } = identity;
        let own =
            url.as_ref().map(|url| manifest::at_url(&url.to_string(), namespace, scope, admits_pods)).transpose()?;
        let registration = (own.is_some() || mounted.is_none()).then(|| Registration::watch(watcher, own));
        let serving = Arc::new(Serving::default());
        let supplied = serving.clone();

        let authority = if let Some(directory) = mounted.clone() {
            watcher.tasks.spawn(SUPPLY, async move { mounted::supply(&directory, &supplied).await });
            None
        } else {
            let host = url.as_ref().and_then(Uri::host).map(|host| host.trim_matches(['[', ']']).to_owned());
            let first = host.unwrap_or_else(|| format!("{}.{namespace}.svc", registration::NAME));
            let names = [&[first], further_names.as_slice()].concat();
            let authority = OwnSecret::watch(watcher, namespace);
            let (shared, lifetime) = (authority.clone(), *ca_lifetime);
            watcher.tasks.spawn(SUPPLY, async move {
                // Any replica makes the first CA, or replaces one from the future. During an upgrade the old
                // leader may do neither, and its pod stays until this one is ready.
                let generate = || Authority::generate(lifetime, Timestamp::now());
                let is_usable = |ca: &Authority| !ca.is_from_the_future(Timestamp::now());
                shared.seed(generate, is_usable, |ca| ca.rotate(lifetime, false, Timestamp::now())).await;
                authority::supply(&shared, &names, &supplied).await
            });
            Some(authority)
        };
        Ok(Self { serving, mounted: mounted.clone(), authority, registration, ca_lifetime: *ca_lifetime })
    }

    /// Rotates the CA and keeps the registration true. Only the leader runs it.
    pub async fn keep(&self) {
        let Some(registration) = &self.registration else { return };
        let Some(authority) = &self.authority else { return registration.keep(|| self.bundle()).await };
        let generate = || Authority::generate(self.ca_lifetime, Timestamp::now());
        let rotate = |ca: &Authority| ca.rotate(self.ca_lifetime, registration.trusts(&ca.bundle()), Timestamp::now());
        let register = async {
            authority.wait().await;
            registration.keep(|| self.bundle()).await;
        };
        tokio::join!(authority.keep(generate, rotate), register);
    }

    pub fn readiness(&self, now: Timestamp) -> Result<(), &'static str> {
        let authority = self.authority.as_ref().and_then(OwnSecret::get);
        match self.serving.validity() {
            None => Err("waiting for a serving certificate"),
            Some(validity) if validity.end < now => Err("the serving certificate has expired"),
            Some(validity) if validity.start > after(now, ISSUER_SKEW) => {
                Err("the serving certificate is not valid yet")
            }
            _ if authority.is_some_and(|authority| authority.is_from_the_future(now)) => Err("the CA is not valid yet"),
            _ if self.registration.as_ref().is_some_and(Registration::is_awaited) => Err("waiting to be registered"),
            _ => Ok(()),
        }
    }

    fn bundle(&self) -> Option<String> {
        match &self.mounted {
            Some(directory) => std::fs::read_to_string(directory.join("ca.crt")).ok(),
            None => self.authority.as_ref()?.get().map(|authority| authority.bundle()),
        }
    }
}
