//! Assembling the HTML, CSS and JavaScript in `page/` into one file.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use tapstone_core::Id;

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(include_str!(concat!("../page/", $name))),*] };
}

static STYLE: LazyLock<String> =
    LazyLock::new(|| files!["style/base.css", "style/frame.css", "style/talk.css", "style/detail.css"].concat());

/// The page's script. Each module comes after the modules whose constants it needs while it loads.
static SCRIPT: LazyLock<String> = LazyLock::new(|| {
    let modules = files![
        "text.js",
        "state.js",
        "dom.js",
        "format.js",
        "address.js",
        "phrase.js",
        "saved.js",
        "source.js",
        "widgets.js",
        "markdown.js",
        "message.js",
        "turn.js",
        "transcript.js",
        "call.js",
        "body.js",
        "timing.js",
        "diff.js",
        "evidence.js",
        "exchange.js",
        "verification.js",
        "charts.js",
        "overview.js",
        "comparison.js",
        "rows.js",
        "list.js",
        "filters.js",
        "place.js",
        "context.js",
        "pane.js",
        "frame.js",
        "keys.js",
        "app.js",
    ];
    modules.into_iter().map(without_imports).collect()
});

/// Removes a module's `import` statements. A saved page can load no file, so the modules are joined into one script,
/// and their top-level names must all differ.
fn without_imports(module: &str) -> String {
    let mut rest = String::new();
    let mut is_in_import = false;
    for line in module.lines() {
        is_in_import |= line.starts_with("import ");
        if !is_in_import {
            rest.extend([line, "\n"]);
        }
        is_in_import &= !line.ends_with(';');
    }
    rest
}

/// Returns the Content-Security-Policy: only the page's own script and style run, and it may fetch only from `connect`.
pub(crate) fn policy(connect: &str) -> String {
    static HASHES: LazyLock<[String; 2]> = LazyLock::new(|| {
        // A browser hashes the text as it has parsed it, with every line ending as a line feed.
        [&*SCRIPT, &*STYLE].map(|text| BASE64_STANDARD.encode(Id::of(text.replace("\r\n", "\n").as_bytes()).0))
    });
    let [script, style] = &*HASHES;
    format!(
        "default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; img-src data:; connect-src {connect}; \
         base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
}

/// Returns the page. `saved` is the JSON of a saved page's data and shared strings, which then replace the server.
pub(crate) fn html(saved: Option<[&str; 2]>) -> String {
    let policy = policy(if saved.is_some() { "'none'" } else { "'self'" });
    let [data, strings] = saved.unwrap_or(["null"; 2]).map(|json| json.replace('<', "\\u003c"));
    let style = &*STYLE;
    let script = &*SCRIPT;
    format!(
        include_str!("../page/index.html"),
        policy = policy,
        style = style,
        script = script,
        data = data,
        strings = strings
    )
}
