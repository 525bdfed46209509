//! Any SLS file compiles or is refused, and no grain adds a key to a pillar. The input is the file,
//! and after a NUL the text of a grain.
#![no_main]

use std::fs;
use std::sync::LazyLock;

use saltstack_sdk::Map;
use saltstack_sdk::commands::PillarRequest;
use saltstack_sdk::services::{PillarFiles, Roots};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

const PRINTS_A_GRAIN: &str = "\
plain: {{ grains.text }}
quoted: '{{ grains.text }}'
listed: [{{ grains.text }}]
";

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().build().unwrap());
static SITE: LazyLock<(TempDir, PillarFiles)> = LazyLock::new(|| {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("top.sls"), "base: {any: [any], fixed: [fixed]}").unwrap();
    fs::write(root.path().join("fixed.sls"), PRINTS_A_GRAIN).unwrap();
    let files = PillarFiles::new(Roots::base(root.path()));
    (root, files)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (root, files) = &*SITE;
    let mut parts = input.splitn(2, |byte| *byte == 0);
    fs::write(root.path().join("any.sls"), parts.next().unwrap_or_default()).unwrap();
    let grain = parts.next();
    let mut request = PillarRequest::default();
    request.grains = Map::new()
        .with("text", String::from_utf8_lossy(grain.unwrap_or_default()).into_owned())
        .with("ipv4", vec!["10.0.0.1"]);
    let compile = |id: &str| RUNTIME.block_on(files.try_compile(&id.parse().unwrap(), &request));

    _ = compile("any");
    if grain.is_some()
        && let Ok(pillar) = compile("fixed")
    {
        let keys: Vec<_> = pillar.iter().map(|(key, _)| key.as_str()).collect();
        assert_eq!(keys, ["plain", "quoted", "listed"].map(Some));
    }
});
