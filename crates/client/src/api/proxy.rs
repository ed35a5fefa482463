//! Chooses the proxy for an API server by kubectl's rules, which are those of Go's `net/http`.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

use super::connect::ClusterError;

/// The kubeconfig's `proxy-url` always applies. The environment's does not apply to this machine, or
/// to a server that `NO_PROXY` names.
pub(super) fn choose(
    proxy_url: Option<&str>,
    server: &Uri,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, ClusterError> {
    if let Some(proxy) = proxy_url.filter(|proxy| !proxy.is_empty()) {
        return parse(proxy, "its proxy-url").map(Some);
    }
    let setting = |name: &str| {
        [name, &name.to_lowercase()].into_iter().filter_map(&environment).find(|it| !it.is_empty())
    };
    let (variable, usual_port) = match server.scheme_str() {
        Some("https") => ("HTTPS_PROXY", 443),
        _ => ("HTTP_PROXY", 80),
    };
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let port = server.port_u16().unwrap_or(usual_port);
    let exemptions = setting("NO_PROXY").unwrap_or_default().to_lowercase();
    let is_direct = host == "localhost"
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        || exemptions.split(',').any(|entry| exempts(entry.trim(), &host, port));
    setting(variable).filter(|_| !is_direct).map(|proxy| parse(&proxy, variable)).transpose()
}

/// The error does not quote the URL, which may hold a password.
fn parse(proxy: &str, setting: &'static str) -> Result<Uri, ClusterError> {
    let scheme = if proxy.contains("://") { "" } else { "http://" };
    let is_supported =
        |url: &Uri| matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h"));
    let url = format!("{scheme}{proxy}").parse().ok().filter(is_supported);
    url.ok_or(ClusterError::Proxy(setting))
}

fn exempts(entry: &str, host: &str, port: u16) -> bool {
    let entry = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry).trim_matches(['[', ']']);
    match (host.parse::<IpAddr>(), entry.strip_prefix('*').unwrap_or(entry)) {
        (_, "") => entry == "*",
        (Ok(address), _) => {
            entry.parse() == Ok(address)
                || entry.parse().is_ok_and(|range: IpNet| range.contains(&address))
        }
        (Err(_), suffix) if suffix.starts_with('.') => host.ends_with(suffix),
        (Err(_), _) => host == entry || host.ends_with(&format!(".{entry}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(proxy_url: Option<&str>, server: &str, no_proxy: &str) -> Option<String> {
        let environment = |name: &str| match name {
            "https_proxy" => Some("secure.test:3128".to_owned()),
            "HTTP_PROXY" => Some("http://plain.test:3128".to_owned()),
            "NO_PROXY" => Some(no_proxy.to_owned()),
            _ => None,
        };
        let proxy = choose(proxy_url, &server.parse().unwrap(), environment).unwrap();
        proxy.map(|url| format!("{}://{}", url.scheme().unwrap(), url.host().unwrap()))
    }

    #[test]
    fn the_environments_proxy_follows_the_servers_scheme() {
        assert_eq!(chosen(None, "https://k8s.test", "").unwrap(), "http://secure.test");
        assert_eq!(chosen(None, "http://k8s.test", "").unwrap(), "http://plain.test");
    }

    #[test]
    fn the_kubeconfigs_proxy_has_no_exemptions() {
        for server in ["https://k8s.test", "https://127.0.0.1:6443"] {
            assert_eq!(
                chosen(Some("socks5://own.test"), server, "*").unwrap(),
                "socks5://own.test"
            );
        }
    }

    #[test]
    fn loopback_and_what_no_proxy_names_are_reached_directly() {
        for (server, no_proxy, is_direct) in [
            ("127.0.0.1:6443", "", true),
            ("[::1]:6443", "", true),
            ("localhost", "", true),
            ("10.2.3.4", "*", true),
            ("10.2.3.4", "other.test, 10.0.0.0/8,", true),
            ("10.2.3.4", "10.2.3.4:443", true),
            ("10.2.3.4", "10.2.3.4:80,3.4,", false),
            ("[fd00::1]:6443", "fd00::1", true),
            ("api.k8s.test", "K8S.test", true),
            ("api.k8s.test", "*.k8s.test", true),
            ("k8s.test", ".k8s.test", false),
            ("myk8s.test", "k8s.test", false),
        ] {
            let proxy = chosen(None, &format!("https://{server}"), no_proxy);
            assert_eq!(proxy.is_none(), is_direct, "{server} with NO_PROXY={no_proxy}");
        }
    }
}
