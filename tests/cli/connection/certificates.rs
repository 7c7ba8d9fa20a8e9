//! Certificates that Go takes and rustls by itself does not, and those that both must refuse.

use std::{path::PathBuf, sync::Arc};

use base64::prelude::*;
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    SigningKey as _, date_time_ymd,
};
use rustls::{
    pki_types::PrivateKeyDer,
    version::{TLS12, TLS13},
};
use serde_json::json;

use super::{
    Kubeconfig, Plugin, assert_both_take, file_with, furnished, kubectl,
    relay::{self, Handshake, Relay},
    restamp,
};
use crate::harness::{
    control_plane::{ControlPlane, WORKLOAD_CONTROLLERS},
    lab::Lab,
    manifest::deployment,
    proxy::{Fault, Proxy},
};

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority() -> Authority {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    Authority::self_signed(params, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()).unwrap()
}

/// rcgen writes only version 3. One with no extensions is of version 1 once the field for the version is gone.
fn as_version_1(certificate: &Certificate, authority: &Authority) -> String {
    const VERSION_3: &[u8] = b"\xa0\x03\x02\x01\x02";
    const ECDSA_WITH_SHA256: &[u8] = b"\x30\x0a\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x02";
    let (sequence, bit_string) = (0x30, 0x03);
    let der = |tag: u8, content: &[u8]| match u16::try_from(content.len()).unwrap().to_be_bytes() {
        [0, short @ ..0x80] => [&[tag, short], content].concat(),
        [0, low] => [&[tag, 0x81, low], content].concat(),
        [high, low] => [&[tag, 0x82, high, low], content].concat(),
    };
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate.der()).unwrap();
    let body = parsed.tbs_certificate.as_ref();
    let version = body.windows(VERSION_3.len()).position(|bytes| bytes == VERSION_3).unwrap();
    let body = der(sequence, &body[version + VERSION_3.len()..]);
    let signature = der(bit_string, &[vec![0], authority.key().sign(&body).unwrap()].concat());
    let whole = der(sequence, &[&body, ECDSA_WITH_SHA256, &signature].concat());
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(whole))
}

pub fn a_client_certificate_of_version_1_is_taken() {
    let (authority, key) = (authority(), KeyPair::generate().unwrap());
    let flag = format!("--client-ca-file={}", file_with(&authority.pem()).display());
    let lab = Lab::new(&Arc::new(ControlPlane::with(WORKLOAD_CONTROLLERS, &[&flag])));
    lab.create(&deployment("web").replicas(0).auto());

    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::OrganizationName, "system:masters");
    let version_3 = params.signed_by(&key, &authority).unwrap();
    let (version_1, key) = (as_version_1(&version_3, &authority), key.serialize_pem());
    let with = |user| Kubeconfig::admin(&lab).user(user).file();
    let inline = |certificate: &str, key: &str| {
        let [certificate, key] = [certificate, key].map(|pem| BASE64_STANDARD.encode(pem));
        with(json!({"client-certificate-data": certificate, "client-key-data": key}))
    };
    let both = file_with(&format!("{key}{version_1}"));
    let plugin = Plugin::answering(&[json!({"clientCertificateData": version_1, "clientKeyData": key})]);
    assert_both_take(
        &lab,
        [
            ("version 3", inline(&version_3.pem(), &key)),
            ("version 1", inline(&version_1, &key)),
            ("version 1 in a file with its key", with(json!({"client-certificate": both, "client-key": both}))),
            ("version 1 from a plugin", with(plugin.user)),
        ],
    );

    let mismatched = inline(&version_1, &KeyPair::generate().unwrap().serialize_pem());
    kubectl(&lab, &mismatched, &[]).fails_with(&["does not match"]);
    restamp(&lab, &mismatched, &[]).fails_with(&["client-key is for another certificate"]);
}

pub fn a_servers_own_certificate_may_stand_for_its_authority() {
    let lab = furnished();
    let (authority, key, other_key) = (authority(), KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
    let params = |change: fn(&mut CertificateParams)| {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        change(&mut params);
        params
    };
    let issued = |change| params(change).signed_by(&key, &authority).unwrap();
    let (good, sibling) = (issued(|_| {}), params(|_| {}).signed_by(&other_key, &authority).unwrap());
    // As `openssl req -x509` makes it.
    let self_signed = params(|it| it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained)).self_signed(&key).unwrap();

    let (plain, mut fronts) = (Proxy::start(&lab.plane, Fault::None), Vec::new());
    let mut serving = |shown: &Certificate, key: &KeyPair, version, trusted: &str| -> PathBuf {
        let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
        let tls = relay::tls_with(shown.der().clone(), &key, version, None);
        let front = Relay::start(Handshake::None, Some(tls), Kubeconfig::read(&plain.kubeconfig).port());
        let kubeconfig = Kubeconfig::admin(&lab).behind(&front);
        fronts.push(front);
        kubeconfig.cluster("certificate-authority", file_with(trusted).to_str().unwrap()).file()
    };
    assert_both_take(
        &lab,
        [
            ("the authority", serving(&good, &key, &TLS13, &authority.pem())),
            ("its own", serving(&good, &key, &TLS13, &good.pem())),
            ("its own among others, by TLS 1.2", serving(&good, &key, &TLS12, &(sibling.pem() + &good.pem()))),
            ("its own that is an authority too", serving(&self_signed, &key, &TLS13, &self_signed.pem())),
        ],
    );

    let stranger = Kubeconfig::read(&serving(&sibling, &other_key, &TLS13, ""));
    let mut unchecked = stranger.cluster("certificate-authority", "");
    restamp(&lab, &unchecked.file(), &[]).fails_with(&["UnknownIssuer"]);
    unchecked.0["clusters"][0]["cluster"]["insecure-skip-tls-verify"] = json!(true);
    assert_both_take(&lab, [("any, if it is told to", unchecked.file())]);

    let refused = |kubeconfig: PathBuf, by_kubectl: &str, by_restamp: &str| {
        kubectl(&lab, &kubeconfig, &[]).fails_with(&[by_kubectl]);
        restamp(&lab, &kubeconfig, &[]).fails_with(&[by_restamp]);
    };
    refused(serving(&sibling, &other_key, &TLS13, &good.pem()), "unknown authority", "UnknownIssuer");
    for version in [&TLS12, &TLS13] {
        refused(serving(&good, &other_key, version, &good.pem()), "invalid signature", "BadSignature");
    }
    for (flawed, by_kubectl, by_restamp) in [
        (issued(|it| it.subject_alt_names.clear()), "cannot validate certificate for", "not valid for name"),
        (issued(|it| it.not_after = date_time_ymd(2001, 1, 1)), "is after", "Expired"),
        (issued(|it| it.not_before = date_time_ymd(3001, 1, 1)), "is before", "NotValidYet"),
        (issued(|it| it.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth)), "key usage", "InvalidPurpose"),
    ] {
        refused(serving(&flawed, &key, &TLS13, &flawed.pem()), by_kubectl, by_restamp);
    }
}
