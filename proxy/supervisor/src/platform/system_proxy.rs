//! The proxy in the settings of macOS or Windows, which Python follows when no variable names one.
//!
//! Both readers are built everywhere, so that they are tested everywhere.

/// The system's settings, in the terms of `http_proxy`, `https_proxy` and `no_proxy`. An empty string means no proxy.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct SystemProxy {
    pub http: String,
    pub https: String,
    pub exceptions: Vec<String>,
}

/// Turns `10.*` and `169.254/16` into ranges that `no_proxy` takes. Other entries stay as they are.
fn exception(entry: &str) -> String {
    let (start, bits) = entry.split_once('/').map_or((entry, None), |(start, bits)| (start, Some(bits)));
    let mut numbers: Vec<&str> = start.split('.').take_while(|part| *part != "*").collect();
    let is_range = (1..4).contains(&numbers.len()) && numbers.iter().all(|part| part.parse::<u8>().is_ok());
    if !is_range {
        return entry.into();
    }
    let bits = bits.map_or((8 * numbers.len()).to_string(), Into::into);
    numbers.resize(4, "0");
    format!("{}/{bits}", numbers.join("."))
}

impl SystemProxy {
    /// Reads the settings from what `scutil --proxy` prints.
    #[cfg_attr(windows, allow(dead_code))]
    pub fn of_macos(printed: &str) -> Self {
        // The settings of single interfaces follow those in force.
        let lines = printed.lines().take_while(|line| !line.contains("__SCOPED__"));
        let pairs: Vec<(&str, &str)> = lines.filter_map(|line| line.trim().split_once(" : ")).collect();
        let value = |key: String| pairs.iter().find(|(name, _)| *name == key).map(|(_, value)| *value);
        let url = |scheme: &str| {
            value(format!("{scheme}Enable")).filter(|&is_on| is_on == "1")?;
            Some(format!("http://{}:{}", value(format!("{scheme}Proxy"))?, value(format!("{scheme}Port"))?))
        };
        let listed = pairs.iter().filter(|(name, _)| name.parse::<u32>().is_ok());
        let mut exceptions: Vec<String> = listed.map(|(_, host)| exception(host)).collect();
        if value("ExcludeSimpleHostnames".into()) == Some("1") {
            exceptions.push("<local>".into());
        }
        Self { http: url("HTTP").unwrap_or_default(), https: url("HTTPS").unwrap_or_default(), exceptions }
    }

    /// Reads the settings from the registry's `ProxyServer` and `ProxyOverride`.
    #[cfg_attr(unix, allow(dead_code))]
    pub fn of_windows(server: &str, overrides: &str) -> Self {
        let url = |scheme: &str| {
            let mut entries = server.split(';').map(str::trim).filter(|entry| !entry.is_empty());
            let found =
                entries.find_map(|entry| entry.strip_prefix(scheme).or((!entry.contains('=')).then_some(entry)));
            found.map(|address| if address.contains("://") { address.into() } else { format!("http://{address}") })
        };
        let hosts = overrides.split(';').map(str::trim).filter(|host| !host.is_empty() && *host != "<-loopback>");
        let exceptions = hosts.map(exception).collect();
        Self { http: url("http=").unwrap_or_default(), https: url("https=").unwrap_or_default(), exceptions }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(http: &str, https: &str, exceptions: &[&str]) -> SystemProxy {
        SystemProxy {
            http: http.into(),
            https: https.into(),
            exceptions: exceptions.iter().map(|&it| it.into()).collect(),
        }
    }

    #[test]
    fn only_the_proxies_of_macos_that_are_switched_on_count() {
        let printed = "<dictionary> {\n  ExceptionsList : <array> {\n    0 : *.local\n    1 : 169.254/16\n  }\n  \
            HTTPEnable : 0\n  HTTPPort : 80\n  HTTPProxy : old.test\n  HTTPSEnable : 1\n  HTTPSPort : 3128\n  \
            HTTPSProxy : gate.test\n  __SCOPED__ : <dictionary> {\n    0 : other.test\n  }\n}\n";
        assert_eq!(SystemProxy::of_macos(printed), proxy("", "http://gate.test:3128", &["*.local", "169.254.0.0/16"]));
        assert_eq!(SystemProxy::of_macos("  ExcludeSimpleHostnames : 1\n"), proxy("", "", &["<local>"]));
        assert_eq!(SystemProxy::of_macos(""), SystemProxy::default());
    }

    #[test]
    fn windows_names_one_proxy_or_one_for_each_scheme() {
        let for_all =
            proxy("http://gate.test:80", "http://gate.test:80", &["10.0.0.0/8", "*.corp.test", "10.1.2.3", "<local>"]);
        assert_eq!(SystemProxy::of_windows("gate.test:80", "10.*; *.corp.test;10.1.2.3;<local>"), for_all);
        assert_eq!(SystemProxy::of_windows("ftp=a:1;https=b:2", ""), proxy("", "http://b:2", &[]));
    }
}
