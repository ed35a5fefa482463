//! `refit scheduler`

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use refit_engine::Config;
use refit_scheduler::{Configuration, Serving, Settings};

use super::scheduling::gate;
use crate::daemon;
use crate::exit::{Error, Result};
use crate::flags::Globals;

const DEFAULT_PORT: u16 = 10259;

#[derive(clap::Args)]
#[command(
    after_help = "Logs go to standard error, as JSON with -o json. In a cluster, install it with the Helm chart."
)]
pub(crate) struct Args {
    /// Bind the pods with this schedulerName; use default-scheduler to replace kube-scheduler [default: refit]
    #[arg(long)]
    name: Option<String>,
    /// A KubeSchedulerConfiguration; a profile without a name takes --name
    #[arg(long, value_name = "FILE", alias = "scheduler-config")]
    config: Option<PathBuf>,
    /// Schedule only while holding a lease, so that replicas can stand by [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    leader_elect: Option<bool>,
    /// Feature gates, like DRADeviceTaints=true [default: the API server's, or the release's]
    #[arg(long, value_name = "GATES", value_delimiter = ',', value_parser = gate)]
    feature_gates: Vec<(String, bool)>,
    /// Serve health and metrics over HTTPS on this port, or with 0 not at all [default: 10259]
    #[arg(long, value_name = "PORT")]
    secure_port: Option<u16>,
    /// The address to serve on
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    bind_address: IpAddr,
    /// The certificate to serve with [default: a self-signed one]
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,
    /// The paths that need no authorisation
    #[arg(
        long,
        value_name = "PATHS",
        value_delimiter = ',',
        default_value = "/healthz,/readyz,/livez"
    )]
    authorization_always_allow_paths: Vec<String>,
}

pub(super) async fn run(globals: &Globals, args: &Args) -> Result {
    if globals.namespace.is_some() {
        return Err(Error::bad_input("a scheduler serves every namespace; leave out --namespace"));
    }
    let configuration = args.configuration()?;
    let mut connection = globals.connection();
    connection.kubeconfig = connection.kubeconfig.or(configuration.kubeconfig.clone());
    let api = connection.open().await?;
    tracing::info!(context = api.context(), profiles = names(&configuration), "starting");
    for setting in &configuration.ignored_settings {
        tracing::warn!("{setting} has no effect, as it only tunes kube-scheduler's own workings");
    }
    let settings = Settings {
        gates: args.feature_gates.iter().cloned().collect(),
        serving: args.serving(globals, &configuration),
        configuration,
    };
    daemon::until_stopped(|stop| refit_scheduler::run(&api, settings, stop)).await
}

fn names(configuration: &Configuration) -> String {
    configuration.profile_names().collect::<Vec<_>>().join(",")
}

impl Args {
    fn configuration(&self) -> Result<Configuration> {
        let name = self.name.as_deref().unwrap_or(Config::OWN_SCHEDULER);
        let mut configuration = match &self.config {
            Some(path) => Configuration::from_object(refit_files::read_document(path)?, name)
                .map_err(|problem| Error::bad_input(format!("{}: {problem}", path.display())))?,
            None => Configuration::named(name).map_err(Error::bad_input)?,
        };
        if self.name.is_some() && configuration.profile_names().all(|profile| profile != name) {
            let profiles = names(&configuration);
            return Err(Error::bad_input(format!(
                "no profile is named {name}, only {profiles}; leave out --name, or a profile's schedulerName"
            )));
        }
        configuration.elects_leader = self.leader_elect.unwrap_or(configuration.elects_leader);
        Ok(configuration)
    }

    fn serving(&self, globals: &Globals, configuration: &Configuration) -> Option<Serving> {
        let port = self.secure_port.unwrap_or(DEFAULT_PORT);
        let file = |path: &Option<PathBuf>| {
            path.as_ref().map(|path| path.display().to_string()).unwrap_or_default()
        };
        let gates: Vec<String> =
            self.feature_gates.iter().map(|(name, is_on)| format!("{name}={is_on}")).collect();
        let flags = [
            ("authorization-always-allow-paths", self.authorization_always_allow_paths.join(",")),
            ("bind-address", self.bind_address.to_string()),
            ("config", file(&self.config)),
            ("feature-gates", gates.join(",")),
            ("leader-elect", configuration.elects_leader.to_string()),
            ("name", names(configuration)),
            ("secure-port", port.to_string()),
            ("tls-cert-file", file(&self.tls_cert_file)),
            ("tls-private-key-file", file(&self.tls_private_key_file)),
            ("verbose", globals.verbose.to_string()),
        ];
        (port != 0).then(|| Serving {
            address: SocketAddr::new(self.bind_address, port),
            is_optional: self.secure_port.is_none(),
            certificate: self
                .tls_cert_file
                .clone()
                .zip(self.tls_private_key_file.clone())
                .map(Into::into),
            open_paths: self.authorization_always_allow_paths.clone(),
            flags: flags.map(|(name, value)| (name.to_owned(), value)).into(),
        })
    }
}
