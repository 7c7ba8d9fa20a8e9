//! The certificate in use, which is swapped under a running server.

use std::{ops::Range, path::Path, sync::Arc};

use anyhow::Context as _;
use jiff::Timestamp;
use parking_lot::RwLock;
use rustls::{
    RootCertStore, ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject as _},
    server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier},
    sign::CertifiedKey,
};

/// The certificate that new connections get.
#[derive(Debug, Default)]
pub struct Serving(RwLock<Option<(Arc<CertifiedKey>, Range<Timestamp>)>>);

impl Serving {
    /// Takes a PEM pair into use, unless it is broken: then the last good one stays.
    pub fn install(&self, chain: &[u8], key: &[u8]) -> anyhow::Result<Timestamp> {
        let chain: Vec<_> =
            CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>().context("the certificate is not PEM")?;
        let (begins, expires) = validity(chain.first().context("there is no certificate")?)?;
        let key = PrivateKeyDer::from_pem_slice(key).context("there is no PEM private key")?;
        let pair = CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider())
            .context("the key is not the certificate's")?;
        *self.0.write() = Some((pair.into(), begins..expires));
        Ok(expires)
    }

    pub fn expires(&self) -> Option<Timestamp> {
        self.validity().map(|validity| validity.end)
    }

    pub fn validity(&self) -> Option<Range<Timestamp>> {
        self.0.read().as_ref().map(|(_, validity)| validity.clone())
    }

    /// With `client_ca`, only callers with a certificate from that CA get through.
    pub fn config(self: &Arc<Self>, client_ca: Option<&Path>) -> anyhow::Result<ServerConfig> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let builder = match client_ca {
            Some(path) => {
                let verifier = |roots: RootCertStore| {
                    Ok(WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?)
                };
                let verifier = roots(path)
                    .and_then(verifier)
                    .with_context(|| format!("cannot use {} as the client CA", path.display()))?;
                builder.with_client_cert_verifier(verifier)
            }
            None => builder.with_no_client_auth(),
        };
        let mut config = builder.with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(config)
    }
}

impl ResolvesServerCert for Serving {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().as_ref().map(|(pair, _)| pair.clone())
    }
}

fn roots(path: &Path) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(path)? {
        roots.add(certificate?)?;
    }
    Ok(roots)
}

pub fn validity(certificate: &CertificateDer) -> anyhow::Result<(Timestamp, Timestamp)> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).context("the certificate cannot be parsed")?;
    let validity = parsed.validity();
    Ok((
        Timestamp::from_second(validity.not_before.timestamp())?,
        Timestamp::from_second(validity.not_after.timestamp())?,
    ))
}
