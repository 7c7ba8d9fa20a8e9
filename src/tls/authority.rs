//! restamp's own CA. The replicas share it through a Secret, and each issues itself a leaf that
//! never leaves its memory.
//!
//! A CA is replaced in two steps, so that the API server trusts every leaf in use at every moment.
//! At two thirds of its life a successor joins the bundle. Once the registration has carried that
//! for a while the successor signs, and the old CA stays in the bundle until the next rotation.

use std::time::Duration;

use anyhow::Context as _;
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::{CertificateDer, pem::PemObject as _};
use tracing::{info, warn};

use super::serving::{Serving, validity};
use crate::{
    cluster::own::{
        OwnSecret,
        secret::{Content, Data},
    },
    model::time::{after, is_future},
};

/// Certificates are backdated by this much, for an API server whose clock is behind.
const SKEW: SignedDuration = SignedDuration::from_hours(1);
const LONGEST_LEAF: SignedDuration = SignedDuration::from_hours(90 * 24);
const LONGEST_OVERLAP: SignedDuration = SignedDuration::from_hours(1);
/// Renewal goes by the wall clock, which a timer does not follow across a suspend.
const RECHECK: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq)]
struct Signer {
    certificate: String,
    key: String,
    issued: Timestamp,
    expires: Timestamp,
}

impl Signer {
    fn generate(lifetime: SignedDuration, now: Timestamp) -> anyhow::Result<Self> {
        let mut params = params(Vec::new(), &format!("restamp CA {}", now.as_second()), now, after(now, lifetime))?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate()?;
        Self::parse(params.self_signed(&key)?.pem(), key.serialize_pem())
    }

    fn parse(certificate: String, key: String) -> anyhow::Result<Self> {
        KeyPair::from_pem(&key).context("its key is not a PEM private key")?;
        let (not_before, expires) = validity(&CertificateDer::from_pem_slice(certificate.as_bytes())?)?;
        Ok(Self { certificate, key, issued: after(not_before, SKEW), expires })
    }

    /// It was made by a clock that was ahead, and nothing that it signs is trusted yet.
    fn is_from_the_future(&self, now: Timestamp) -> bool {
        after(self.issued, -SKEW) > now
    }

    fn lifetime(&self) -> SignedDuration {
        self.expires.duration_since(self.issued)
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Authority {
    current: Signer,
    next: Option<Signer>,
    previous: Option<String>,
}

impl Authority {
    pub fn generate(lifetime: SignedDuration, now: Timestamp) -> anyhow::Result<Self> {
        Ok(Self { current: Signer::generate(lifetime, now)?, next: None, previous: None })
    }

    /// What the API server must trust.
    pub fn bundle(&self) -> String {
        let next = self.next.as_ref().map(|next| next.certificate.as_str());
        [self.previous.as_deref(), Some(&self.current.certificate), next].into_iter().flatten().collect()
    }

    pub fn is_from_the_future(&self, now: Timestamp) -> bool {
        self.current.is_from_the_future(now)
    }

    /// The next step of the rotation, if it is due. `is_registered` says whether the registration
    /// carries the present bundle.
    pub fn rotate(
        &self,
        lifetime: SignedDuration,
        is_registered: bool,
        now: Timestamp,
    ) -> anyhow::Result<Option<Self>> {
        let Self { current, next, .. } = self;
        let overlap = (current.lifetime() / 10).min(LONGEST_OVERLAP);
        Ok(match next {
            // The old CA stays in the bundle, in case it is this clock that is wrong.
            _ if current.is_from_the_future(now) => {
                Some(Self { previous: Some(current.certificate.clone()), ..Self::generate(lifetime, now)? })
            }
            Some(next) if next.is_from_the_future(now) => Some(Self { next: None, ..self.clone() }),
            None if now >= two_thirds(current.issued, current.expires) => {
                Some(Self { next: Some(Signer::generate(lifetime, now)?), ..self.clone() })
            }
            Some(next) if now >= current.expires || (is_registered && now >= after(next.issued, overlap)) => {
                Some(Self { current: next.clone(), next: None, previous: Some(current.certificate.clone()) })
            }
            _ => None,
        })
    }

    /// A certificate and key for `names`, and when to replace them.
    fn issue(&self, names: &[String], now: Timestamp) -> anyhow::Result<(String, String, Timestamp)> {
        let expires = after(now, (self.current.lifetime() / 3).min(LONGEST_LEAF));
        let mut params = params(names.to_vec(), "restamp", now, expires)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let issuer = Issuer::from_ca_cert_pem(&self.current.certificate, KeyPair::from_pem(&self.current.key)?)?;
        let key = KeyPair::generate()?;
        Ok((params.signed_by(&key, &issuer)?.pem(), key.serialize_pem(), two_thirds(now, expires)))
    }
}

fn two_thirds(from: Timestamp, to: Timestamp) -> Timestamp {
    after(from, to.duration_since(from) / 3 * 2)
}

fn params(names: Vec<String>, subject: &str, now: Timestamp, expires: Timestamp) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, subject);
    params.not_before = time::OffsetDateTime::from_unix_timestamp(after(now, -SKEW).as_second())?;
    params.not_after = time::OffsetDateTime::from_unix_timestamp(expires.as_second())?;
    Ok(params)
}

impl Content for Authority {
    const SECRET: &'static str = "restamp-ca";

    fn decode(data: &Data) -> anyhow::Result<Self> {
        let text = |field: &str| data.get(field).map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        let signer =
            |stem| text(&format!("{stem}.crt")).zip(text(&format!("{stem}.key"))).map(|(c, k)| Signer::parse(c, k));
        Ok(Self {
            current: signer("ca").context("it needs the fields ca.crt and ca.key")??,
            next: signer("next").transpose()?,
            previous: text("previous.crt"),
        })
    }

    fn encode(&self) -> Data {
        let signers = [("ca", Some(&self.current)), ("next", self.next.as_ref())];
        let signers = signers.into_iter().filter_map(|(stem, signer)| Some((stem, signer?)));
        let fields =
            signers.flat_map(|(stem, s)| [(format!("{stem}.crt"), &s.certificate), (format!("{stem}.key"), &s.key)]);
        let previous = self.previous.iter().map(|certificate| ("previous.crt".to_owned(), certificate));
        fields.chain(previous).map(|(field, text)| (field, text.clone().into_bytes())).collect()
    }
}

/// The serving certificate that this replica has issued itself.
struct Leaf {
    signer: Signer,
    issued: Timestamp,
    renew: Timestamp,
}

impl Leaf {
    fn is_due(&self, authority: &Authority, now: Timestamp) -> bool {
        self.signer != authority.current || now >= self.renew || is_future(self.issued, now)
    }
}

/// Keeps `serving` supplied with a leaf for `names` from whichever CA signs.
pub async fn supply(authority: &OwnSecret<Authority>, names: &[String], serving: &Serving) {
    let mut changes = authority.changes();
    let mut leaf: Option<Leaf> = None;
    loop {
        let (authority, now) = (authority.wait().await, Timestamp::now());
        if leaf.as_ref().is_none_or(|leaf| leaf.is_due(&authority, now)) {
            let issued = authority.issue(names, now).and_then(|(certificate, key, renew)| {
                let expires = serving.install(certificate.as_bytes(), key.as_bytes())?;
                info!(%expires, "issued a serving certificate for {}", names.join(", "));
                Ok(renew)
            });
            let retry = after(now, SignedDuration::from_mins(1));
            let renew = issued.inspect_err(|why| warn!("cannot issue a serving certificate: {why:#}")).unwrap_or(retry);
            leaf = Some(Leaf { signer: authority.current, issued: now, renew });
        }
        let _ = tokio::time::timeout(RECHECK, changes.changed()).await;
    }
}

#[cfg(test)]
mod tests {
    use rustls::{
        RootCertStore,
        client::{WebPkiServerVerifier, danger::ServerCertVerifier as _},
        crypto::aws_lc_rs,
        pki_types::UnixTime,
    };

    use super::*;

    const LIFETIME: SignedDuration = SignedDuration::from_hours(300);
    const NAME: &str = "restamp.example";

    fn hour(n: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + n * 3600).unwrap()
    }

    fn leaf(authority: &Authority, now: Timestamp) -> String {
        authority.issue(&[NAME.to_owned()], now).unwrap().0
    }

    /// As the API server would check it.
    fn is_trusted(leaf: &str, bundle: &str, now: Timestamp) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle.as_bytes()).map(Result::unwrap));
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), aws_lc_rs::default_provider().into());
        let leaf = CertificateDer::from_pem_slice(leaf.as_bytes()).unwrap();
        let now = UnixTime::since_unix_epoch(now.as_duration().unsigned_abs());
        verifier.build().unwrap().verify_server_cert(&leaf, &[], &NAME.try_into().unwrap(), &[], now).is_ok()
    }

    fn rotate(authority: &Authority, is_registered: bool, at: i64) -> Option<Authority> {
        authority.rotate(LIFETIME, is_registered, hour(at)).unwrap()
    }

    #[test]
    fn a_successor_joins_at_two_thirds_and_signs_once_it_has_been_registered_for_a_while() {
        let first = Authority::generate(LIFETIME, hour(0)).unwrap();
        assert!(rotate(&first, true, 199).is_none());
        let both = rotate(&first, true, 200).unwrap();
        assert!(is_trusted(&leaf(&both, hour(200)), &first.bundle(), hour(200)), "the old CA still signs");

        assert!(rotate(&both, true, 200).is_none());
        assert!(rotate(&both, false, 299).is_none());
        let second = rotate(&both, true, 201).unwrap();
        let trusted_by = |authority: &Authority| is_trusted(&leaf(&second, hour(201)), &authority.bundle(), hour(201));
        assert_eq!([&first, &both, &second].map(trusted_by), [false, true, true]);
        assert!(is_trusted(&leaf(&first, hour(200)), &second.bundle(), hour(201)), "a replica may be late to renew");
    }

    #[test]
    fn an_expired_ca_is_replaced_even_if_nobody_registers_its_successor() {
        let both = rotate(&Authority::generate(LIFETIME, hour(0)).unwrap(), false, 200).unwrap();
        assert!(rotate(&both, false, 300).unwrap().current == both.next.unwrap());
    }

    #[test]
    fn a_ca_from_the_future_is_replaced_once_the_clock_is_right() {
        let first = Authority::generate(LIFETIME, hour(0)).unwrap();
        let both = rotate(&first, true, 5000).unwrap();
        assert!(rotate(&both, true, 1).unwrap() == first);

        let future = rotate(&both, true, 5000).unwrap();
        let mended = rotate(&future, true, 1).unwrap();
        // Go checks the dates of a root, and rustls does not.
        assert_eq!([&future, &mended].map(|authority| authority.is_from_the_future(hour(1))), [true, false]);
        assert!(is_trusted(&leaf(&mended, hour(1)), &mended.bundle(), hour(1)) && rotate(&mended, true, 1).is_none());
    }

    #[test]
    fn a_leaf_from_the_future_is_due() {
        let authority = Authority::generate(LIFETIME, hour(0)).unwrap();
        let leaf = Leaf { signer: authority.current.clone(), issued: hour(50), renew: hour(100) };
        assert_eq!([1, 50, 100].map(|at| leaf.is_due(&authority, hour(at))), [true, false, true]);
    }

    #[test]
    fn the_bundle_stays_small_and_every_step_survives_its_secret() {
        let (mut authority, mut steps) = (Authority::generate(LIFETIME, hour(0)).unwrap(), 0);
        for at in 0..1000 {
            let Some(next) = rotate(&authority, true, at) else { continue };
            assert!(Authority::decode(&next.encode()).unwrap() == next);
            assert!(next.bundle().matches("BEGIN CERTIFICATE").count() <= 3);
            (authority, steps) = (next, steps + 1);
        }
        assert_eq!(steps, 8);
        let fields: Vec<_> = rotate(&authority, true, 1000).unwrap().encode().into_keys().collect();
        assert_eq!(fields, ["ca.crt", "ca.key", "next.crt", "next.key", "previous.crt"]);
    }
}
