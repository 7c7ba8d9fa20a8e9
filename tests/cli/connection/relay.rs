//! Proxies on loopback. Whichever host a client asks for, each leads to the one port that it was given.

use std::{
    io,
    path::Path,
    sync::{Arc, Mutex},
};

use base64::prelude::*;
use rustls::{
    RootCertStore, ServerConfig, SupportedProtocolVersion,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject as _},
    server::WebPkiClientVerifier,
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS13,
};
use tokio::{
    io::{AsyncBufReadExt as _, AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _, BufReader},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;

use crate::harness::{RUNTIME, process::free_port};

/// The one login that is accepted, and its form in a URL. No login is accepted too.
const LOGIN: &str = "me:hunter2@/#";
pub const LOGIN_IN_URL: &str = "me:hunter2%40%2F%23";

#[derive(Clone, Copy)]
pub enum Handshake {
    Connect,
    Socks5,
    /// It stands in front of a server, and is no proxy.
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Visit {
    pub target: String,
    pub logged_in: bool,
}

pub struct Relay {
    pub address: String,
    visits: Arc<Mutex<Vec<Visit>>>,
    task: tokio::task::JoinHandle<()>,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}
type Client = BufReader<Box<dyn Stream>>;

impl Relay {
    pub fn start(handshake: Handshake, tls: Option<TlsAcceptor>, upstream: u16) -> Self {
        let (address, visits) = (format!("127.0.0.1:{}", free_port()), Arc::<Mutex<Vec<Visit>>>::default());
        let (listener, seen) = (RUNTIME.block_on(TcpListener::bind(&address)).unwrap(), visits.clone());
        let serve = async move |socket: TcpStream| {
            let mut client = Client::new(match &tls {
                Some(tls) => Box::new(tls.accept(socket).await?),
                None => Box::new(socket),
            });
            let visit = match handshake {
                Handshake::Connect => connect(&mut client).await?,
                Handshake::Socks5 => socks5(&mut client).await?,
                Handshake::None => Visit::default(),
            };
            seen.lock().unwrap().push(visit);
            tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", upstream)).await?).await
        };
        let task = RUNTIME.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let serve = serve.clone();
                tokio::spawn(async move { serve(socket).await });
            }
        });
        Self { address, visits, task }
    }

    /// The different visits since the last call.
    pub fn take_visits(&self) -> Vec<Visit> {
        let mut visits = std::mem::take(&mut *self.visits.lock().unwrap());
        visits.dedup();
        visits
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// With the API server's own certificate, from the control plane's directory. It may demand one of the client.
pub fn tls(directory: &Path, client: Option<&CertificateDer>) -> TlsAcceptor {
    let certificate = CertificateDer::from_pem_file(directory.join("server.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(directory.join("server.key")).unwrap();
    tls_with(certificate, &key, &TLS13, client)
}

/// The key need not be the certificate's.
pub fn tls_with(
    certificate: CertificateDer<'static>,
    key: &PrivateKeyDer,
    version: &'static SupportedProtocolVersion,
    client: Option<&CertificateDer>,
) -> TlsAcceptor {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let clients = client.map_or_else(WebPkiClientVerifier::no_client_auth, |certificate| {
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone()).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
    });
    let identity = CertifiedKey::new(vec![certificate], aws_lc_rs::sign::any_supported_type(key).unwrap());
    let config = ServerConfig::builder_with_provider(provider).with_protocol_versions(&[version]).unwrap();
    let config = config.with_client_cert_verifier(clients);
    Arc::new(config.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))).into()
}

async fn connect(client: &mut Client) -> io::Result<Visit> {
    let mut head = String::new();
    while client.read_line(&mut head).await? > "\r\n".len() {}
    let target = head.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next()).unwrap_or_default().to_owned();
    let mut logins = head.lines().filter_map(|line| line.split_once(": Basic "));
    let login = logins.find_map(|(header, login)| header.eq_ignore_ascii_case("proxy-authorization").then_some(login));
    if login.is_some_and(|login| login != BASE64_STANDARD.encode(LOGIN)) {
        return refuse(client, b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").await;
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    Ok(Visit { target, logged_in: login.is_some() })
}

/// RFC 1928, with the login of RFC 1929.
async fn socks5(client: &mut Client) -> io::Result<Visit> {
    const WITH_LOGIN: u8 = 2;
    const BY_NAME: u32 = 0x0501_0003;
    let _version = client.read_u8().await?;
    let logged_in = counted(client).await?.as_bytes().contains(&WITH_LOGIN);
    client.write_all(&[5, if logged_in { WITH_LOGIN } else { 0 }]).await?;
    if logged_in {
        let _version = client.read_u8().await?;
        if format!("{}:{}", counted(client).await?, counted(client).await?) != LOGIN {
            return refuse(client, &[1, 1]).await;
        }
        client.write_all(&[1, 0]).await?;
    }
    if client.read_u32().await? != BY_NAME {
        return refuse(client, &[5, 8, 0, 1, 0, 0, 0, 0, 0, 0]).await;
    }
    let target = format!("{}:{}", counted(client).await?, client.read_u16().await?);
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(Visit { target, logged_in })
}

/// A length, and so many bytes.
async fn counted(client: &mut Client) -> io::Result<String> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

async fn refuse(client: &mut Client, answer: &[u8]) -> io::Result<Visit> {
    client.write_all(answer).await?;
    Err(io::ErrorKind::PermissionDenied.into())
}
