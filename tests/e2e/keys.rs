//! Generated keys of the kinds that are most used, each in the places where people paste one.

use std::collections::BTreeSet;

use crate::{questions::chat, support::*};

/// In a shape, `<a20>` is 20 letters and digits. `h` is hex, `d` digits, `l` lower case and digits, `U` base32, `u` the
/// base64 of URLs, and `b` plain base64.
const WITH_PREFIX: &str = "
    sk-ant-api03-<u93>AA  sk-ant-admin01-<u93>AA  sk-ant-oat01-<u95>  sk-proj-<u74>T3BlbkFJ<u73>A  sk-svcacct-<u74>T3BlbkFJ<u73>A
    sk-<a20>T3BlbkFJ<a20>  sk-or-v1-<h64>  sk-<h32>  sk-api-<u118>A  gsk_<a52>  xai-<a80>  csk-<l48>  tgp_v1_<u42>A  nvapi-<u63>A
    r8_<a37>  pplx-<a48>  hf_<a34>  lsv2_pt_<h32>_<h10>  pcsk_<a6>_<a63>  wandb_v1_<a27>_<a49>  <h32>.<a24>  AQ.Ab8RN6<u43>A
    ABSK<b128>  bedrock-api-key-YmVkcm9jay5hbWF6b25hd3MuY29t<b400>  AKIA<U16>  ASIA<U16>  AIza<u34>A  ya29.<u159>A  GOCSPX-<u27>A
    1//0<u99>A  <a3>8Q~<a34>  LTAI<a20>  dop_v1_<h64>  fo1_<u42>A  HRKU-AA<u57>A  vck_<a56>  sb_secret_<u30>A  pscale_pw_<a43>
    dapi<h32>  pul-<h40>  ghp_<a36>  gho_<a36>  ghs_<a36>  ghu_<a36>  ghr_<a36>  github_pat_<a22>_<a59>  ghs_<d7>_eyJ<u33>.eyJ<u200>.<u85>A
    glpat-<u19>A  glrt-<u19>A  gldt-<u19>A  npm_<a36>  pypi-AgEIcHlwaS5vcmc<u149>A  rubygems_<h48>  dckr_pat_<u26>A  AKCp<a69>
    PMAK-<h24>-<h34>  ops_eyJ<b300>  AGE-SECRET-KEY-1<Q58>  dp.pt.<a43>  hvs.<u94>A  <a14>.atlasv1.<a67>  glc_<b80>  glsa_<a32>_<h8>
    sntryu_<h64>  xoxb-<d12>-<d13>-<a24>  xoxp-<d12>-<d12>-<d13>-<h32>  xapp-1-A<U10>-<d13>-<h64>
    https://hooks.slack.com/services/T<U10>/B<U10>/<a24>  SG.<u22>.<u42>A  xkeysib-<h64>-<a16>  SK<h32>  ATATT3<u185>A  lin_api_<a40>
    ntn_<d11><a35>  pat<a14>.<h64>  sk_live_<a99>  rk_live_<a24>  sq0atp-<u21>A  shpat_<h32>  eyJ<u33>.eyJ<u80>.<u42>A";
/// These have no prefix, so only the name before them tells.
const AFTER_A_NAME: &str = "
    AWS_SECRET_ACCESS_KEY=<a1><b39>  AZURE_OPENAI_API_KEY=<h32>  MISTRAL_API_KEY=<a32>  COHERE_API_KEY=<a40>
    CLOUDFLARE_API_TOKEN=<u39>A  DATADOG_API_KEY=<h40>  HEROKU_API_KEY=<h8>-<h4>-<h4>-<h4>-<h12>  MAILGUN_API_KEY=key-<h32>
    MAILCHIMP_API_KEY=<h32>-us14  ALGOLIA_ADMIN_KEY=<h32>  TELEGRAM_BOT_TOKEN=<d10>:AA<u32>A  DISCORD_CLIENT_SECRET=<u31>A
    OKTA_API_TOKEN=00<u39>A  TWITTER_API_SECRET=<a50>  SENTRY_AUTH_TOKEN=<h64>  NEW_RELIC_API_KEY=NRAK-<U27>";

fn generate(shape: &str, random: &mut fastrand::Rng) -> String {
    let alphanumeric = "abcdefghijklmnopqrstuvwxyz0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";
    let mut parts = shape.split('<');
    let mut key = parts.next().unwrap().to_owned();
    for (run, literal) in parts.map(|part| part.split_once('>').unwrap()) {
        let letters = match &run[..1] {
            "a" => alphanumeric.into(),
            "l" => alphanumeric[..36].into(),
            "d" => alphanumeric[26..36].into(),
            "h" => "0123456789abcdef".into(),
            "U" => format!("{}234567", &alphanumeric[36..]),
            "Q" => "QPZRY9X8GF2TVDW0S3JN54KHCE6MUA7L".into(),
            "u" => format!("{alphanumeric}-_"),
            _ => format!("{alphanumeric}+/"),
        };
        key.extend((0..run[1..].parse().unwrap()).map(|_| char::from(*random.choice(letters.as_bytes()).unwrap())));
        key += literal;
    }
    key
}

#[test]
fn every_kind_is_found_once_and_whole() {
    let mut random = fastrand::Rng::with_seed(26);
    let in_prose = ["Why is {} refused?", "I was given {}.", "VALUE={}\nB=2", "client = Client(\"{}\")"];
    let prefixed = WITH_PREFIX.split_whitespace().flat_map(|shape| in_prose.map(|text| (shape, text)));
    let named =
        AFTER_A_NAME.split_whitespace().flat_map(|shape| ["export {}\nB=2", "A=1\n{}"].map(|text| (shape, text)));
    let cases = Vec::from_iter(prefixed.chain(named));
    let cases = cases.iter().cycle().take(cases.len() * rounds(1, 20) as usize);
    let keys: Vec<_> = cases.map(|&(shape, text)| (shape, text, generate(shape, &mut random))).collect();

    let home = Home::new();
    let serve = home
        .serve(origin(|mut wire| while wire.try_message().and_then(|_| wire.try_send(ok("{}"))).is_ok() {}), "--quiet");
    let mut client = serve.connect();
    for (_, text, key) in &keys {
        client.ask(chat("m", &[text.replace("{}", key)]));
    }
    serve.stop();
    let found = home.objects("search --secrets");
    let mut wrong = BTreeSet::new();
    for ((shape, text, key), entry) in keys.iter().zip(home.log()) {
        let value = key.split_once('=').map_or(&**key, |(_, value)| value);
        let of_entry = found.iter().filter(|leak| leak["id"] == entry["id"]);
        if !of_entry.map(|leak| leak["fingerprint"].as_str()).eq([Some(&hash(value)[7..15])]) {
            wrong.insert((shape, text));
        }
    }
    assert!(wrong.is_empty() && found.len() == keys.len(), "{wrong:#?}");
}
