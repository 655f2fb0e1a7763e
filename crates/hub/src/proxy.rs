//! Which proxy a request goes through.
//!
//! ureq's own reading of the environment takes the first variable that parses, whatever the
//! address's scheme, and goes direct if none does.

use ureq::http::Uri;
use ureq::{Proxy, ProxyProtocol};
use url::{Host, Url};

use crate::HubError;

const HTTPS: [&str; 2] = ["https_proxy", "HTTPS_PROXY"];
const HTTP: [&str; 2] = ["http_proxy", "HTTP_PROXY"];
const ALL: [&str; 2] = ["all_proxy", "ALL_PROXY"];
const EXEMPT: [&str; 2] = ["no_proxy", "NO_PROXY"];

/// A variable's name and value. The value may hold a password, so no message repeats it.
type Variable = (&'static str, String);

/// The proxy variables. Each is checked only when a request needs it, so that a bad one does not
/// keep a cached model from running.
#[derive(Clone, Default)]
pub(crate) struct Proxies {
    https: Option<Variable>,
    http: Option<Variable>,
    all: Option<Variable>,
    exempt: String,
}

impl Proxies {
    pub(crate) fn read(value: impl Fn(&'static str) -> Option<String>) -> Self {
        let first = |names: [&'static str; 2]| {
            names.into_iter().find_map(|name| Some((name, value(name).filter(|v| !v.is_empty())?)))
        };
        let exempt = first(EXEMPT).unwrap_or_default().1;
        Self { https: first(HTTPS), http: first(HTTP), all: first(ALL), exempt }
    }

    /// The proxy for `url`, and the variable that names it. `None` means a direct connection.
    pub(crate) fn choose(&self, url: &Url) -> Result<Option<(&'static str, Proxy)>, HubError> {
        let (own, other) = match url.scheme() {
            "https" => (&self.https, &self.http),
            _ => (&self.http, &self.https),
        };
        // Someone who has set only the other scheme's proxy may have no other way out.
        let chosen = [own, &self.all, other].into_iter().flatten().next();
        let Some(&(variable, ref address)) = chosen.filter(|_| !self.exempts(url)) else {
            return Ok(None);
        };
        let proxy = parse(address).ok_or_else(|| HubError::Setting {
            variable,
            problem: "is no proxy's address; it must be SCHEME://[USER:PASSWORD@]HOST[:PORT], \
                      with the scheme http, https, socks4, socks4a, socks5 or socks5h"
                .to_owned(),
        })?;
        Ok(Some((variable, proxy)))
    }

    fn exempts(&self, url: &Url) -> bool {
        // A proxy would reach its own loopback, not ours.
        let is_loopback = url.host().is_some_and(|host| match host {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(address) => address.is_loopback(),
            Host::Ipv6(address) => address.is_loopback(),
        });
        // ureq offers its matching of `no_proxy` only as part of a proxy.
        let patterns = self.exempt.split(',').map(str::trim);
        let list = patterns.fold(Proxy::builder(ProxyProtocol::Http), |list, it| list.no_proxy(it));
        let uri = url.as_str().parse::<Uri>();
        is_loopback || list.build().is_ok_and(|list| uri.is_ok_and(|uri| list.is_no_proxy(&uri)))
    }
}

fn parse(address: &str) -> Option<Proxy> {
    let scheme = if address.contains("://") { "" } else { "http://" };
    // ureq alone would take a port such as 99999 for none at all.
    let mut url = Url::parse(&format!("{scheme}{address}")).ok().filter(Url::has_host)?;
    // The proxy looks names up, as it does for `huggingface_hub`: where one is needed, the local
    // resolver often does not know the hub.
    if matches!(url.scheme(), "socks" | "socks5") {
        url.set_scheme("socks5h").ok()?;
    }
    Proxy::new(url.as_str()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECURE: &str = "https://hub.example/a";
    const PLAIN: &str = "http://hub.example/a";

    /// `variables` is a list of `NAME=VALUE`, with semicolons between.
    fn choose(variables: &str, url: &str) -> Result<Option<(&'static str, Proxy)>, HubError> {
        let pairs = || variables.split(';').filter_map(|pair| pair.split_once('='));
        let proxies = Proxies::read(|name| Some(pairs().find(|pair| pair.0 == name)?.1.into()));
        proxies.choose(&url.parse().unwrap())
    }

    fn variable(variables: &str, url: &str) -> Option<&'static str> {
        choose(variables, url).unwrap().map(|(variable, _)| variable)
    }

    #[test]
    fn the_scheme_chooses_the_variable() {
        for (variables, secure, plain) in [
            ("all_proxy=socks5://a;https_proxy=b;http_proxy=c", "https_proxy", "http_proxy"),
            ("ALL_PROXY=socks5://a;HTTPS_PROXY=b", "HTTPS_PROXY", "ALL_PROXY"),
            ("all_proxy=socks5://a;HTTP_PROXY=c", "all_proxy", "HTTP_PROXY"),
            ("HTTPS_PROXY=a;https_proxy=b;http_proxy=;HTTP_PROXY=c", "https_proxy", "HTTP_PROXY"),
            ("http_proxy=c", "http_proxy", "http_proxy"),
        ] {
            assert_eq!(variable(variables, SECURE), Some(secure), "{variables}");
            assert_eq!(variable(variables, PLAIN), Some(plain), "{variables}");
        }
        assert_eq!(variable("https_proxy=", SECURE), None);
    }

    #[test]
    fn loopback_and_listed_hosts_are_reached_directly() {
        for url in ["http://localhost:1", "http://127.0.0.2", "https://[::1]:8"] {
            assert_eq!(variable("all_proxy=ftp://unusable", url), None, "{url}");
        }
        for list in ["*", "other, HUB.example", ".example", "*.example", "hub.*"] {
            assert_eq!(variable(&format!("all_proxy=a;NO_PROXY={list}"), SECURE), None, "{list}");
        }
        for list in ["", "other,", "ub.example", "hub.example.org"] {
            assert!(variable(&format!("all_proxy=a;no_proxy={list}"), SECURE).is_some(), "{list}");
        }
    }

    #[test]
    fn addresses_give_their_protocol_port_and_password() {
        let proxy = |address| choose(&format!("all_proxy={address}"), SECURE).unwrap().unwrap().1;
        for (address, protocol, port) in [
            ("gate:3128", ProxyProtocol::Http, 3128),
            ("https://gate/", ProxyProtocol::Https, 443),
            ("SOCKS5://gate", ProxyProtocol::Socks5h, 1080),
            ("socks://gate:7890/", ProxyProtocol::Socks5h, 7890),
            ("socks4a://gate:9", ProxyProtocol::Socks4A, 9),
        ] {
            let proxy = proxy(address);
            assert_eq!((proxy.protocol(), proxy.host(), proxy.port()), (protocol, "gate", port));
        }
        let proxy = proxy("socks5://jane:p%40ss@gate");
        assert_eq!((proxy.username(), proxy.password()), (Some("jane"), Some("p@ss")));
    }

    #[test]
    fn an_unusable_address_is_an_error_that_names_its_variable_and_no_password() {
        for address in ["ftp://u:secret@gate", "socks5://u:secret@gate:99999", "socks5://", "a b"] {
            let error = choose(&format!("HTTPS_PROXY={address};all_proxy=a"), SECURE).unwrap_err();
            let message = error.to_string();
            assert!(
                message.starts_with("HTTPS_PROXY ") && !message.contains("secret"),
                "{message}"
            );
        }
    }
}
