//! Real Terraform with the real aws or azurerm provider, aimed at a [`Cloud`] on loopback.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;
use tempfile::TempDir;

use crate::{Cloud, Provider, tools};

const AWS: &str = r#"provider "aws" {
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
}
"#;

const AZURERM: &str = r#"provider "azurerm" {
  features {}
  use_cli                         = false
  resource_provider_registrations = "none"
}
"#;

const PROVIDERS: [(Provider, &str, &str, &str); 2] =
    [(Provider::Aks, "azurerm", "4.74.0", AZURERM), (Provider::Eks, "aws", "6.46.0", AWS)];

/// A root module with its provider set up, and a local state.
pub struct Terraform {
    program: PathBuf,
    env: BTreeMap<String, String>,
    home: TempDir,
}

impl Terraform {
    /// Installs Terraform and the provider on first use.
    pub fn new(cloud: &Cloud, provider: Provider) -> Result<Self> {
        let known = PROVIDERS.into_iter().find(|(own, ..)| *own == provider);
        let (_, name, version, settings) = known.context("this cloud has no provider set up")?;
        let env = cloud.env().into_iter().collect();
        let mut this = Self { program: tools::terraform()?, env, home: tempfile::tempdir()? };
        // An override needs no `init`, and spares every command the checksum of a huge program.
        let plugins = tools::terraform_provider(name, version)?;
        let overrides = format!("dev_overrides {{ \"hashicorp/{name}\" = {} }}", json!(plugins));
        fs::write(
            this.home.path().join(".terraformrc"),
            format!("provider_installation {{\n{overrides}\n}}\n"),
        )?;
        fs::create_dir_all(this.folder().join(".git"))?;
        this.write("provider.tf", settings);
        if provider == Provider::Aks {
            this.aim_azurerm(&cloud.flag())?;
        }
        Ok(this)
    }

    pub fn folder(&self) -> PathBuf {
        self.home.path().join("infra")
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.folder().join(name), text).expect("the folder is writable");
    }

    /// Returns what it prints.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        let mut command = Command::new(&self.program);
        command.args(arguments.split(' ')).args(["-input=false", "-no-color"]);
        command.current_dir(self.folder()).env_clear().envs(&self.env);
        command.env("HOME", self.home.path()).env("CHECKPOINT_DISABLE", "1");
        let output = command.output().expect("terraform starts");
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success(), "terraform {arguments}: {said}");
        said
    }

    /// azurerm asks one address, by HTTPS alone, where the others are.
    fn aim_azurerm(&mut self, cluster_id: &str) -> Result<()> {
        let origin = &self.env["AZURE_RESOURCE_MANAGER_ENDPOINT"];
        let endpoints = json!({
            "name": "Loopback",
            "resourceManager": origin,
            "microsoftGraphResourceId": origin,
            "authentication": {"loginEndpoint": origin, "audiences": [origin], "tenant": "common", "identityProvider": "AAD"},
            "suffixes": {"storage": "invalid", "keyVaultDns": "invalid"},
        });
        let certificate = self.home.path().join("metadata.pem");
        let host = serve_over_tls(endpoints.to_string(), &certificate)?;
        for name in ["TENANT_ID", "CLIENT_ID", "CLIENT_SECRET"] {
            self.env.insert(format!("ARM_{name}"), self.env[&format!("AZURE_{name}")].clone());
        }
        let own = [
            ("ARM_METADATA_HOSTNAME", host),
            ("ARM_SUBSCRIPTION_ID", cluster_id.split('/').nth(2).unwrap_or_default().to_owned()),
            ("ARM_PROVIDER_ENHANCED_VALIDATION", "false".to_owned()),
            ("SSL_CERT_FILE", certificate.display().to_string()),
        ];
        self.env.extend(own.map(|(name, value)| (name.to_owned(), value)));
        Ok(())
    }
}

/// Answers every request with `body` until the process ends, and returns its address.
fn serve_over_tls(body: String, certificate: &Path) -> Result<String> {
    let issued = rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string()])?;
    fs::write(certificate, issued.cert.pem())?;
    let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
    let config =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![issued.cert.der().clone()], key)?;
    let (config, listener) = (Arc::new(config), TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
    let address = listener.local_addr()?.to_string();
    let answer = move |socket: io::Result<TcpStream>| -> Result<()> {
        let mut stream = StreamOwned::new(ServerConnection::new(Arc::clone(&config))?, socket?);
        BufReader::new(&mut stream).lines().map_while(Result::ok).find(String::is_empty);
        let head = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nconnection: close";
        write!(stream, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len())?;
        Ok(stream.flush()?)
    };
    thread::spawn(move || listener.incoming().map(answer).for_each(drop));
    Ok(address)
}
