//! Which server, identity and region a bucket is reached with. The `AWS_*` variables come first, and
//! then the profile.

use std::io;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Setting};
use object_store::{ClientConfigKey, RetryConfig};
use reqwest::Url;

use super::profile::{Profile, variable};

pub fn builder(bucket: &str) -> io::Result<AmazonS3Builder> {
    let profile = Profile::load()?;
    let mut builder = with_identity(AmazonS3Builder::from_env(), &profile)?;
    if let Some(region) = profile.get("region")
        && builder.get_config_value(&Setting::Region).is_none()
    {
        builder = builder.with_region(region);
    }
    check_characters(&builder)?;

    let endpoint = endpoint(&profile)?;
    let is_plain_http = endpoint.as_ref().is_some_and(|url| url.scheme() == "http");
    if let Some(endpoint) = endpoint {
        builder = with_endpoint(builder, endpoint, bucket)?;
    }
    if variable("AWS_UNSIGNED_PAYLOAD").is_none() {
        // TLS guards the bytes already, and hashing them would take most of a core.
        builder = builder.with_unsigned_payload(!is_plain_http);
    }
    if variable("AWS_TIMEOUT").is_none() {
        builder = builder.with_config(Setting::Client(ClientConfigKey::Timeout), "120s");
    }
    // Our own client repeats requests.
    let once = RetryConfig { max_retries: 0, ..RetryConfig::default() };
    Ok(builder.with_bucket_name(bucket).with_allow_http(is_plain_http).with_retry(once))
}

/// Reads a switch as `object_store` does.
pub fn is_on(builder: &AmazonS3Builder, setting: Setting) -> bool {
    let value = builder.get_config_value(&setting).unwrap_or_default().to_lowercase();
    ["1", "true", "on", "yes", "y", "requester"].contains(&value.as_str())
}

/// A profile that names an identity is never passed over for the host's role.
fn with_identity(mut builder: AmazonS3Builder, profile: &Profile) -> io::Result<AmazonS3Builder> {
    let is_set = |setting| builder.get_config_value(&setting).is_some();
    if is_set(Setting::AccessKeyId)
        || is_set(Setting::SecretAccessKey)
        || is_on(&builder, Setting::SkipSignature)
        || is_set(Setting::WebIdentityTokenFile) && !profile.is_named
    {
        return Ok(builder);
    }
    let mut taken = vec![
        ("aws_access_key_id", Setting::AccessKeyId),
        ("aws_secret_access_key", Setting::SecretAccessKey),
        ("aws_session_token", Setting::Token),
    ];
    let mut unsupported = vec!["role_arn", "sso_session", "sso_start_url", "login_session"];
    if profile.get("web_identity_token_file").is_some() && profile.get("role_arn").is_some() {
        taken = vec![
            ("web_identity_token_file", Setting::WebIdentityTokenFile),
            ("role_arn", Setting::RoleArn),
            ("role_session_name", Setting::RoleSessionName),
        ];
        unsupported.clear();
    } else if profile.get("aws_access_key_id").is_none() {
        unsupported.push("credential_process");
    }
    if let Some(setting) = unsupported.iter().find(|setting| profile.get(setting).is_some()) {
        let name = &profile.name;
        return Err(io::Error::other(format!(
            "the profile `{name}` gets its keys by `{setting}`, which is not supported; set the \
             variables that `aws configure export-credentials --profile {name} --format env` prints"
        )));
    }
    for (name, setting) in taken {
        if let Some(value) = profile.get(name) {
            builder = builder.with_config(setting, value);
        }
    }
    Ok(builder)
}

/// The library would panic on these. No value is repeated.
fn check_characters(builder: &AmazonS3Builder) -> io::Result<()> {
    for setting in [Setting::AccessKeyId, Setting::SecretAccessKey, Setting::Token, Setting::Region]
    {
        if builder.get_config_value(&setting).is_some_and(|text| text.contains(char::is_control)) {
            let name = setting.as_ref().to_uppercase();
            let cause = format!("{name} holds a line break or another control character");
            return Err(io::Error::other(cause));
        }
    }
    Ok(())
}

/// Returns the server's address, unless it is Amazon's. A faulty one may hold a password, and is not
/// repeated.
fn endpoint(profile: &Profile) -> io::Result<Option<Url>> {
    let variables = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
    let set = |name: &str| Some((name.to_owned(), std::env::var_os(name)?));
    let (source, text) = match (variables.into_iter().find_map(set), profile.get("endpoint_url")) {
        (Some((name, text)), _) => (name, text.to_string_lossy().into_owned()),
        (None, Some(text)) => {
            (format!("`endpoint_url` of the profile `{}`", profile.name), text.to_owned())
        }
        (None, None) => return Ok(None),
    };
    match Url::parse(&text) {
        Ok(url)
            if text.bytes().all(|byte| byte.is_ascii_graphic())
                && ["http", "https"].contains(&url.scheme())
                && !url.authority().contains('@') =>
        {
            Ok(Some(url))
        }
        _ => Err(io::Error::other(format!("{source} is not of the form https://host:port"))),
    }
}

/// In the virtual-hosted style, `object_store` takes the endpoint for the bucket's own address, so
/// the bucket's name is put in front of it here.
fn with_endpoint(
    builder: AmazonS3Builder,
    mut endpoint: Url,
    bucket: &str,
) -> io::Result<AmazonS3Builder> {
    // An IP address can have no name in front of it.
    let is_wanted = is_on(&builder, Setting::VirtualHostedStyleRequest);
    let domain = if is_wanted { endpoint.domain() } else { None };
    let is_virtual = domain.is_some();
    if let Some(domain) = domain.map(str::to_owned) {
        if domain.starts_with(&format!("{bucket}.")) {
            return Err(io::Error::other(format!(
                "the endpoint {domain} starts with the bucket's name, so it may be the bucket's \
                 address or the server's; give the server's, and if this is it, unset \
                 AWS_VIRTUAL_HOSTED_STYLE_REQUEST"
            )));
        }
        endpoint.set_host(Some(&format!("{bucket}.{domain}"))).map_err(io::Error::other)?;
    }
    let builder = builder.with_virtual_hosted_style_request(is_virtual);
    Ok(builder.with_config(Setting::S3Endpoint, endpoint.as_str().trim_end_matches('/')))
}
