//! An S3 client from the usual `AWS_*` variables, each checked before it can reach a header or a URL.

use std::{collections::BTreeMap, ffi::OsString, time::Duration};

use object_store::{
    Certificate, ClientConfigKey, ClientOptions, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey as Key},
};

use super::access::Access;

const ENDPOINTS: [&str; 3] = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
/// If any of these variables is set, the client does not ask for the EC2 instance's role.
const CREDENTIAL_VARIABLES: [&str; 5] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_SKIP_SIGNATURE",
];
const NO_PROFILES: &str =
    "tapstone reads no profile in ~/.aws; run `eval \"$(aws configure export-credentials --format env)\"` first";

/// The `AWS_*` variables. Values are trimmed, since `echo | base64` leaves a newline in a secret. An empty value counts
/// as unset.
pub(super) struct AwsVariables(BTreeMap<String, String>);

impl AwsVariables {
    pub fn of_environment() -> Self {
        let text = |(name, value): (OsString, OsString)| {
            Some((name.into_string().ok()?, value.to_string_lossy().trim().to_owned()))
        };
        let all = std::env::vars_os().filter_map(text);
        Self(all.filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty()).collect())
    }

    fn has_credentials(&self) -> bool {
        CREDENTIAL_VARIABLES.iter().any(|name| self.0.contains_key(*name))
    }

    /// Returns advice to append to every error message, if there is any.
    pub fn advice(&self) -> Option<&'static str> {
        (self.0.contains_key("AWS_PROFILE") && !self.has_credentials()).then_some(NO_PROFILES)
    }

    pub fn builder(&self, bucket: &str, access: &Access) -> Result<AmazonS3Builder, String> {
        self.check(bucket)?;
        let endpoint = ENDPOINTS.iter().find_map(|name| self.0.get(*name));
        // An explicit http:// endpoint is taken as permission to use plain HTTP.
        let is_plain = endpoint.is_some_and(|url| url.starts_with("http://"));
        let retry = RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(20), ..RetryConfig::default() };
        let mut builder = AmazonS3Builder::new()
            .with_client_options(self.client_options(is_plain, access)?)
            .with_retry(retry)
            // Google's and Alibaba's stores have no bulk delete, and objects are deleted one at a time anyway.
            .with_disable_bulk_delete(true);
        for (name, value) in &self.0 {
            if let Ok(key) = name.to_ascii_lowercase().parse() {
                builder = builder.with_config(key, value);
            }
        }
        let is_ours = if is_plain { access.is_http_proxy_ours } else { access.is_https_proxy_ours };
        if is_ours && builder.get_config_value(&Key::Client(ClientConfigKey::ProxyUrl)).is_none() {
            // The client cannot be told to ignore the environment's proxy, but a proxy that excludes every host
            // overrides it.
            builder = builder.with_proxy_url("http://unused.invalid").with_proxy_excludes("*,0.0.0.0/0,::/0");
        }
        Ok(builder.with_bucket_name(bucket))
    }

    fn client_options(&self, is_plain: bool, access: &Access) -> Result<ClientOptions, String> {
        let mut options = ClientOptions::new().with_allow_http(is_plain).with_timeout(Duration::from_secs(120));
        for (source, pem) in &access.roots {
            let roots = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|roots| !roots.is_empty());
            let roots = roots.ok_or_else(|| format!("{source} holds no certificate in PEM"))?;
            options = roots.into_iter().fold(options, ClientOptions::with_root_certificate);
        }
        Ok(options)
    }

    /// Validates the bucket's name and the variables. No message repeats a value, since the value may be a key.
    fn check(&self, bucket: &str) -> Result<(), String> {
        let is_name = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte));
        if bucket.is_empty() || !is_name(bucket) {
            return Err("a bucket's name has only letters, digits, dots and hyphens".into());
        }
        for (name, value) in &self.0 {
            let is_url = || value.starts_with("http://") || value.starts_with("https://");
            let has_host = || value.parse::<hyper::Uri>().is_ok_and(|url| url.host().is_some());
            let problem = match &**name {
                "AWS_REGION" | "AWS_DEFAULT_REGION" if !is_name(value) => "is no region's name, such as eu-west-1",
                "AWS_ACCESS_KEY_ID" | "AWS_SESSION_TOKEN" | "AWS_TOKEN"
                    if !value.bytes().all(|it| it.is_ascii_graphic()) =>
                {
                    "holds a space, a line break or a character that no key has; copy it again"
                }
                name if ENDPOINTS.contains(&name) && !(is_url() && has_host()) => {
                    "must be a URL that starts with https:// or http://"
                }
                _ => continue,
            };
            return Err(format!("{name} {problem}"));
        }
        let has_no_role =
            self.0.get("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        if has_no_role && !self.has_credentials() {
            let advice = self.advice().unwrap_or("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
            return Err(format!(
                "there are no credentials, and AWS_EC2_METADATA_DISABLED rules out an instance's role; {advice}"
            ));
        }
        Ok(())
    }
}
