//! Which of Azure's clouds to use: the one that `az cloud set` has chosen, unless a variable says.

use std::path::PathBuf;
use std::{env, fs};

use refit_executor::ProviderError;
use reqwest::Url;

use crate::Result;
use crate::http::{self, setting};

const MANAGEMENT_VARIABLE: &str = "AZURE_RESOURCE_MANAGER_ENDPOINT";
const AUTHORITY_VARIABLE: &str = "AZURE_AUTHORITY_HOST";

pub(super) const PUBLIC_AUTHORITY: &str = "login.microsoftonline.com";

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Cloud {
    name: &'static str,
    management: &'static str,
    authority: &'static str,
}

/// The public cloud comes first.
static CLOUDS: [Cloud; 3] = [
    Cloud { name: "AzureCloud", management: "management.azure.com", authority: PUBLIC_AUTHORITY },
    Cloud {
        name: "AzureUSGovernment",
        management: "management.usgovcloudapi.net",
        authority: "login.microsoftonline.us",
    },
    Cloud {
        name: "AzureChinaCloud",
        management: "management.chinacloudapi.cn",
        authority: "login.chinacloudapi.cn",
    },
];

impl Cloud {
    pub(super) fn from_environment() -> Result<&'static Self> {
        let folder = setting("AZURE_CONFIG_DIR").map(PathBuf::from);
        let folder = folder.or_else(|| Some(env::home_dir()?.join(".azure")));
        let config = folder.and_then(|folder| fs::read_to_string(folder.join("config")).ok());
        Self::choose(setting, &config.unwrap_or_default())
    }

    /// `config` is the text of `az`'s configuration file.
    fn choose(setting: impl Fn(&str) -> Option<String>, config: &str) -> Result<&'static Self> {
        // Workload identity sets only the authority.
        let urls = [MANAGEMENT_VARIABLE, AUTHORITY_VARIABLE].map(&setting);
        let by_host =
            urls.iter().flatten().filter_map(|url| Url::parse(url).ok()).find_map(|url| {
                CLOUDS
                    .iter()
                    .find(|it| [it.management, it.authority].map(Some).contains(&url.host_str()))
            });
        let name = setting("AZURE_CLOUD_NAME").or_else(|| chosen_in(config).map(str::to_owned));
        match (by_host, name.filter(|_| urls[0].is_none())) {
            (Some(cloud), _) => Ok(cloud),
            (None, None) => Ok(&CLOUDS[0]),
            (None, Some(name)) => {
                CLOUDS.iter().find(|cloud| cloud.name.eq_ignore_ascii_case(&name)).ok_or_else(|| {
                    ProviderError::Refused(format!(
                        "`az` is set to the cloud {name:?}; give its endpoints in {MANAGEMENT_VARIABLE} and {AUTHORITY_VARIABLE}"
                    ))
                })
            }
        }
    }

    pub(super) fn management(&self) -> Result<Url> {
        http::endpoint(MANAGEMENT_VARIABLE, &format!("https://{}", self.management))
    }

    pub(super) fn authority(&self) -> Result<Url> {
        http::endpoint(AUTHORITY_VARIABLE, &format!("https://{}", self.authority))
    }
}

/// The `name` in the section `[cloud]`.
fn chosen_in(config: &str) -> Option<&str> {
    let section = config.lines().map(str::trim).skip_while(|line| *line != "[cloud]").skip(1);
    let mut entries =
        section.take_while(|line| !line.starts_with('[')).filter_map(|it| it.split_once('='));
    entries.find(|(key, _)| key.trim() == "name").map(|(_, name)| name.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cloud_is_that_of_az_unless_a_variable_names_another() {
        let choose = |(variable, value): (&str, &str), chosen: &str| {
            let config = format!("[core]\nname = other\n\n[cloud]\nname = {chosen}\n");
            let setting = |name: &str| (name == variable).then(|| value.to_owned());
            Cloud::choose(setting, &config).ok().map(|cloud| cloud.name)
        };
        let (none, china) = (("", ""), Some("AzureChinaCloud"));
        assert_eq!(choose(none, "AzureChinaCloud"), china);
        assert_eq!(choose(("AZURE_CLOUD_NAME", "azurechinacloud"), "AzureCloud"), china);
        assert_eq!(
            choose((AUTHORITY_VARIABLE, "https://login.chinacloudapi.cn/"), "AzureCloud"),
            china
        );
        assert_eq!(choose(none, "OwnStack"), None);
        assert_eq!(
            choose((MANAGEMENT_VARIABLE, "https://arm.test"), "OwnStack"),
            Some("AzureCloud")
        );
        assert_eq!(Cloud::choose(|_| None, "").unwrap(), &CLOUDS[0]);
    }
}
