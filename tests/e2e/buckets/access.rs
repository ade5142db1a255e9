//! A run uses the bucket, the identity and the region that are named, and no more rights than it needs.

use serde_json::{Value, json};

use crate::buckets::{dispatch, kill_at, shop_in_bucket};
use crate::support::proxy::{Fate, Proxy};
use crate::support::s3::{KEY_ID, S3, SECRET};
use crate::support::{Invocation, Sandbox, assert_same};

const ROWS: &str = "key\n2\n1\n";
const SORTED: &str = "key\n1\n2\n";

fn sort(sandbox: &Sandbox, input: &str, out: &str) -> Invocation {
    sandbox.run("sort.toml", &format!("--set input={input} --set out={out}")).threads(1)
}

fn allow(actions: &[&str], resource: &str) -> Value {
    json!({"Effect": "Allow", "Action": actions, "Resource": [format!("arn:aws:s3:::{resource}")]})
}

fn allow_listing(prefixes: &[&str]) -> Value {
    let mut statement = allow(&["s3:ListBucket"], "data");
    statement["Condition"] = json!({"StringLike": {"s3:prefix": prefixes}});
    statement
}

#[test]
fn the_virtual_hosted_style_reaches_the_named_bucket() {
    let sandbox = Sandbox::new();
    sandbox.write("rows.csv", ROWS);
    let s3 = S3::start_with(&[("MINIO_DOMAIN", "localhost")]);
    let proxy = Proxy::start(s3.port, |_| Fate::Served);
    // Through a proxy, the names below `localhost` need not be resolved.
    let run = |out: &str, host: &str| {
        let run = sort(&sandbox, "rows.csv", out).s3(proxy.port);
        run.env("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "true")
            .env("AWS_PROXY_URL", &format!("http://127.0.0.1:{}", proxy.port))
            .env("AWS_ENDPOINT_URL", &format!("http://{host}:{}", s3.port))
    };
    for (folder, host) in [("named", "localhost"), ("numbered", "127.0.0.1")] {
        run(&format!("s3://data/{folder}/a.csv"), host).succeeds();
        assert_eq!(s3.snapshot(folder).pop_first().unwrap().1, SORTED.as_bytes());
    }
    assert!(proxy.count(&["http://data.localhost", "/named/a.csv"]) > 0);
    run("s3://other/data/a.csv", "127.0.0.1").fails(4, &["there is no bucket `other`"]);
    run("s3://data/a.csv", "data.localhost").fails(4, &["starts with the bucket's name"]);
}

#[test]
fn a_profile_gives_keys_and_endpoint_and_is_never_passed_over_for_a_role() {
    let sandbox = Sandbox::new();
    let s3 = S3::start();
    s3.put("rows.csv", ROWS);
    let roles = Proxy::start(s3.port, |_| Fate::Refused(403, "AccessDenied"));
    let endpoint = format!("http://127.0.0.1:{}", s3.port);
    let keys = format!("aws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}");
    let wrong = "aws_access_key_id=wrong\naws_secret_access_key=wrong";
    let credentials =
        format!("[default]\n{wrong}\n\n# Ours.\n[team]\r\n{keys}\r\n[nested]\n{keys}");
    sandbox.write("home/.aws/credentials", credentials);
    let config = format!(
        "[default]\nendpoint_url = {endpoint}\n[profile team]\nendpoint_url = {endpoint}\n\
         [profile nested]\nservices = own\nendpoint_url = http://127.0.0.1:{}\n\
         [services own]\ns3 =\n  endpoint_url = {endpoint}\n\
         [profile chained]\nendpoint_url = {endpoint}\nrole_arn = arn\nsource_profile = team\n",
        roles.port
    );
    sandbox.write("home/.aws/config", config);
    let run = sort(&sandbox, "s3://data/rows.csv", "sorted.csv")
        .env("HOME", sandbox.path("home").to_str().unwrap())
        .env("AWS_METADATA_ENDPOINT", &format!("http://127.0.0.1:{}", roles.port));
    let with = |profile: &str| run.clone().env("AWS_PROFILE", profile);
    for profile in ["team", "nested"] {
        sandbox.remove("sorted.csv");
        with(profile).succeeds();
        assert_eq!(sandbox.text("sorted.csv"), SORTED);
    }
    run.fails(3, &["InvalidAccessKeyId"]);
    let keyed = with("default").env("AWS_ACCESS_KEY_ID", KEY_ID);
    keyed.env("AWS_SECRET_ACCESS_KEY", SECRET).succeeds();
    with("chained").fails(3, &["`chained`", "`role_arn`", "aws configure export-credentials"]);
    with("taem").env("AWS_ENDPOINT_URL", &endpoint).fails(3, &["`taem`", ".aws/credentials"]);
    assert!(roles.log().is_empty());
}

#[test]
fn buckets_in_two_regions_are_combined() {
    let sandbox = Sandbox::new();
    let west = S3::start_with(&[("MINIO_SITE_REGION", "eu-west-1")]);
    let south = S3::start_with(&[("MINIO_SITE_REGION", "ap-south-1")]);
    west.put("rows/a.csv", ROWS);
    let elsewhere = Fate::SentTo(south.port);
    let proxy = Proxy::start(west.port, move |line| match line.contains(" /spare") {
        true => elsewhere,
        false => Fate::Served,
    });
    let run = |input, out| sort(&sandbox, input, out).s3(proxy.port).env("AWS_REGION", "us-west-2");
    run("s3://data/rows", "s3://spare/sorted.csv").succeeds();
    run("s3://spare/sorted.csv", "back.csv").succeeds();
    assert_eq!(sandbox.text("back.csv"), SORTED);
}

#[test]
fn reading_needs_only_the_rights_to_what_is_read() {
    let (sandbox, s3, expected) = shop_in_bucket();
    s3.put("tables/edges/day=1/a.csv", ROWS);
    s3.put("tables/data/a.csv", ROWS);
    let getting = s3.keys_for(&[allow(&["s3:GetObject"], "data/*")]);
    let places = "--set graph=s3://data/graph/metadata.json --set assignment=s3://data/assignment";
    sandbox.dispatch(places).s3(s3.port).keys(&getting).succeeds();
    assert_same(&sandbox.snapshot("out"), &expected);
    let sort = |input: &str, port| sort(&sandbox, input, "sorted.csv").s3(port);
    sort("s3://data/tables/data/a.csv", s3.port).keys(&getting).succeeds();
    sort("s3://data/tables/data", s3.port).keys(&getting).fails(3, &["s3:ListBucket"]);

    let amazon = Proxy::start(s3.port, |_| Fate::AbsenceDenied);
    for (folder, pattern) in [("data", ""), ("data", "/*.csv"), ("edges/day=1", "")] {
        let below = format!("tables/{folder}/*");
        let own = [allow(&["s3:GetObject"], &format!("data/{below}")), allow_listing(&[&below])];
        let keys = s3.keys_for(&own);
        sandbox.remove("sorted.csv");
        sort(&format!("s3://data/tables/{folder}{pattern}"), amazon.port).keys(&keys).succeeds();
        assert_eq!(sandbox.text("sorted.csv"), SORTED);
        sort("s3://data/graph/buys-0.csv", amazon.port).keys(&keys).fails(3, &["s3:GetObject"]);
    }
}

#[test]
fn writing_and_resuming_need_no_right_to_list_uploads() {
    let (sandbox, s3, expected) = shop_in_bucket();
    let policy = |actions: &[&str]| {
        let listing = allow_listing(&["graph/*", "assignment/*", "out/*", "work/*"]);
        s3.keys_for(&[allow(actions, "data/*"), listing])
    };
    let keys = policy(&["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]);
    let hooks = json!({"lease": 3, "piece": 300});
    let run = |port| dispatch(&sandbox, port).keys(&keys).hooks(hooks.clone());
    kill_at(&s3, run, &["PUT", "/journal-0"], 2);
    let amazon = Proxy::start(s3.port, |line| match line.starts_with("GET") {
        true if line.contains("uploads") => Fate::Refused(403, "AccessDenied"),
        _ => Fate::AbsenceDenied,
    });
    let resumed = run(amazon.port).succeeds();
    assert_eq!(resumed.stage("write_node_features")["facts"]["pieces_reused"], 1);
    assert_same(&s3.snapshot("out"), &expected);

    let again = run(s3.port).args("--force publish");
    again.clone().keys(&policy(&["s3:GetObject"])).fails(4, &["no permission for s3:PutObject"]);
    let keeping = policy(&["s3:GetObject", "s3:PutObject"]);
    again.keys(&keeping).fails(4, &["no permission for s3:DeleteObject"]);
}
