//! The keys and certificates of one cluster.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
    PKCS_ECDSA_P256_SHA256,
};

pub(crate) struct Pki {
    pub(crate) authority: PathBuf,
    pub(crate) server: Identity,
    /// A member of `system:masters`, used by the tests and by every component.
    pub(crate) admin: Identity,
    pub(crate) token_signing_key: PathBuf,
    pub(crate) token_public_key: PathBuf,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

pub(crate) struct Identity {
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

impl Pki {
    pub(crate) fn generate(folder: &Path, server_names: Vec<String>) -> Result<Self> {
        let save = |name: &str, pem: String| {
            let path = folder.join(name);
            fs::write(&path, pem).map(|()| path)
        };

        let mut authority = subject("refit-test-authority", Vec::new())?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, new_key()?)?;
        let issue = |name: &str, subject: CertificateParams| -> Result<Identity> {
            let key = new_key()?;
            let certificate = subject.signed_by(&key, &authority)?;
            Ok(Identity {
                certificate: save(&format!("{name}.crt"), certificate.pem())?,
                key: save(&format!("{name}.key"), key.serialize_pem())?,
            })
        };

        let token_key = new_key()?;
        Ok(Self {
            authority: save("authority.crt", authority.pem())?,
            server: issue("server", subject("kube-apiserver", server_names)?)?,
            admin: issue("admin", administrator()?)?,
            token_signing_key: save("tokens.key", token_key.serialize_pem())?,
            token_public_key: save("tokens.pub", token_key.public_key_pem())?,
            issuer: authority,
        })
    }

    /// An administrator's certificate and key, as PEM.
    pub(crate) fn issue_until(&self, expiry: SystemTime) -> Result<[String; 2]> {
        let (mut subject, key) = (administrator()?, new_key()?);
        subject.not_after = expiry.into();
        Ok([subject.signed_by(&key, &self.issuer)?.pem(), key.serialize_pem()])
    }
}

/// The API server verifies the client's certificate on every request. With P-384, which is the
/// library's default, that took 40% of its cpu time.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

fn administrator() -> Result<CertificateParams> {
    let mut admin = subject("admin", Vec::new())?;
    admin.distinguished_name.push(DnType::OrganizationName, "system:masters");
    Ok(admin)
}

fn subject(common_name: &str, alternative_names: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(alternative_names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    Ok(params)
}
