//! Pillar from files. Its agreement with Salt's is tested beside stock Salt.

#[cfg(feature = "jinja")]
mod caching;
#[cfg(feature = "jinja")]
mod grains;
#[cfg(feature = "jinja")]
mod templates;

use std::fs;
use std::path::Path;

use saltstack_sdk::commands::PillarRequest;
use saltstack_sdk::config::MasterConfig;
use saltstack_sdk::services::{PillarErrorKind, PillarFiles, Roots};
use saltstack_sdk::{Map, Value};

pub(crate) fn write(folder: &Path, relative: &str, content: impl AsRef<[u8]>) {
    let path = folder.join(relative);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// Everyone gets `main`. Nobody is meant to get `secrets`, or what is outside the root.
struct Tree(tempfile::TempDir);

impl Tree {
    fn new(main: impl AsRef<[u8]>) -> Self {
        let tree = Self(testkit::scratch());
        write(tree.0.path(), "outside.sls", "password: hunter2");
        tree.with("top.sls", "base: {'*': [main]}")
            .with("secrets.sls", "password: hunter2")
            .with("main.sls", main)
    }

    fn with(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        write(&self.0.path().join("root"), path, content);
        self
    }

    async fn answer(&self, request: PillarRequest) -> Map {
        let files = PillarFiles::new(Roots::base(self.0.path().join("root")));
        files.compile(&"web1".parse().unwrap(), &request).await
    }

    async fn pillar(&self, grains: Map) -> Map {
        let mut request = PillarRequest::default();
        request.grains = grains;
        self.answer(request).await
    }

    /// Compiles from these lines of a master's configuration, in which `$ROOT` is the root.
    fn configured(&self, options: &str) -> PillarFiles {
        let root = self.0.path().join("root");
        write(self.0.path(), "master", options.replace("$ROOT", root.to_str().unwrap()));
        PillarFiles::from_config(&MasterConfig::load(self.0.path()).unwrap()).unwrap()
    }

    async fn kinds(&self, grains: Map) -> Vec<PillarErrorKind> {
        let mut request = PillarRequest::default();
        request.grains = grains;
        let files = PillarFiles::new(Roots::base(self.0.path().join("root")));
        let errors = files.try_compile(&"web1".parse().unwrap(), &request).await.unwrap_err();
        errors.iter().map(|error| error.kind()).collect()
    }

    async fn error(&self) -> String {
        only_error(&self.pillar(Map::new()).await)
    }
}

#[track_caller]
fn only_error(pillar: &Map) -> String {
    assert!(!pillar.to_string().contains("hunter2"), "{pillar}");
    match pillar.get("_errors").and_then(Value::as_list) {
        Some([error]) => error.as_str().unwrap().to_owned(),
        _ => panic!("expected one error in {pillar}"),
    }
}

#[tokio::test]
async fn an_error_names_the_file_and_line_and_quotes_nothing() {
    let cases: [(&[u8], _); 6] = [
        (b"a: 1\nb: [hunter2\nc: 3", "line 3"),
        (b"hunter2: 1\nhunter2: 2", "line 2"),
        (b"#!yaml|gpg\na: hunter2", "line 1"),
        (b"#jinja2: {\"line_statement_prefix\": \"%\"}\na: hunter2", "line 1"),
        (b"#!json\n{\"a\": hunter2}", "line 2"),
        (b"a: 1\nb: hunter2 caf\xe9", "line 2"),
    ];
    for (text, line) in cases {
        let error = Tree::new(text).error().await;
        assert!(error.contains(&format!("\"main.sls\": {line}")), "{error}");
    }
    let error = Tree::new("").with("top.sls", "base:\n  'R@hunter2': [main]").error().await;
    assert!(error.contains("\"top.sls\": line 2"), "{error}");
}

#[tokio::test]
async fn a_malformed_target_matches_nobody_and_the_log_names_its_line() {
    let log = testkit::Log::capture();
    let top = "dev:\n  'lab box': [secrets]\nbase:\n  '*': [main]\n  'lab box':\n    - secrets\n  N@none: [secrets]";
    let pillar = Tree::new("a: 1").with("top.sls", top).pillar(Map::new()).await;
    assert_eq!(pillar, Map::new().with("a", 1));
    for line in [2, 5, 7] {
        assert!(log.has(&format!("\"top.sls\", line {line}: the target matches nobody")), "{line}");
    }
}

#[tokio::test]
async fn an_errors_kind_says_whether_salt_might_compile_the_file() {
    use PillarErrorKind::{Invalid, Unreadable, Unsupported};
    let cases: [(&[u8], _); 6] = [
        (b"a: [", Invalid),
        (b"include: [nowhere]", Invalid),
        (b"#!yaml|gpg\na: 1", Unsupported),
        (b"a: !!set {b}", Unsupported),
        (b"#jinja2: {\"line_statement_prefix\": \"%\"}\na: 1", Unsupported),
        (b"a: caf\xe9", Unreadable),
    ];
    for (text, kind) in cases {
        assert_eq!(Tree::new(text).kinds(Map::new()).await, [kind], "{}", text.escape_ascii());
    }
    assert!(Tree::new("#!py\n").error().await.contains("the renderer \"py\""));
    let tree = Tree::new("").with("top.sls", "base: {a: [{match: data}, main]}");
    assert_eq!(tree.kinds(Map::new()).await, [Unsupported]);
}

#[tokio::test]
async fn many_errors_of_one_kind_do_not_hide_another_kind() {
    let missing: Vec<_> = (0..99).map(|number| format!("s{number}")).collect();
    let top = format!("base: {{'*': [{}, main]}}", missing.join(", "));
    let kinds = Tree::new("#!py\n").with("top.sls", top).kinds(Map::new()).await;
    assert!(kinds.len() < 99 && kinds.contains(&PillarErrorKind::Unsupported), "{kinds:?}");
}

#[tokio::test]
async fn an_environment_that_cannot_be_served_is_an_error_and_not_an_empty_pillar() {
    let tree = Tree::new("a: 1");
    let files = tree.configured("pillar_roots: {__env__: [$ROOT/__env__]}");
    for name in ["..", "a/../..", "a b"] {
        let mut request = PillarRequest::default();
        request.pillarenv = Some(name.into());
        let error = only_error(&files.compile(&"web1".parse().unwrap(), &request).await);
        assert!(error.contains("`__env__`"), "{error}");
    }
    let files = tree.configured("pillar_roots: {base: [$ROOT]}\nstate_top: ../outside.sls");
    let pillar = files.compile(&"web1".parse().unwrap(), &PillarRequest::default()).await;
    assert!(only_error(&pillar).contains("`state_top`"), "{pillar}");
}

#[test]
fn a_jinja_setting_that_cannot_be_honoured_is_refused_by_name() {
    let folder = testkit::scratch();
    write(folder.path(), "master", "jinja_sls_env: {line_statement_prefix: '%'}");
    let error = PillarFiles::from_config(&MasterConfig::load(folder.path()).unwrap()).unwrap_err();
    assert!(error.to_string().contains("line_statement_prefix"), "{error}");
}

#[tokio::test]
async fn an_override_cannot_hide_errors() {
    let mut request = PillarRequest::default();
    request.pillar_override.insert("_errors", ());
    only_error(&Tree::new("include: [nowhere]").answer(request).await);
}

#[tokio::test]
async fn the_id_grain_is_the_authenticated_id() {
    let tree = Tree::new("").with("top.sls", "base: {'G@id:db1': [secrets], 'G@id:web1': [own]}");
    let grains = [("id", "db1"), ("id", "db1")].into_iter().collect();
    assert_eq!(tree.with("own.sls", "own: 1").pillar(grains).await, Map::new().with("own", 1));
}

#[cfg(unix)]
#[tokio::test]
async fn includes_and_links_stay_inside_the_root() {
    for name in ["../outside", "..outside", "...outside", "link", "'li*'"] {
        let tree = Tree::new(format!("include: [{name}]"));
        std::os::unix::fs::symlink("../outside.sls", tree.0.path().join("root/link.sls")).unwrap();
        tree.error().await;
    }
}

#[tokio::test]
async fn files_saved_on_windows_give_the_same_pillar() {
    let text = "\u{feff}#!yaml\r\ntext: |\r\n  žluť\r\n";
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [text.as_bytes(), &utf16] {
        assert_eq!(Tree::new(saved).pillar(Map::new()).await, Map::new().with("text", "žluť\n"));
    }
}

#[tokio::test]
async fn includes_that_multiply_or_never_end_are_stopped() {
    let mut tree = Tree::new("include: [n0]");
    for n in 0..40 {
        tree = tree.with(&format!("n{n}.sls"), format!("include: [n{}]", n + 1));
    }
    assert!(tree.error().await.contains("nest over"));

    let many: Vec<_> = (0..400).map(|n| format!("{{big: {{key: k{n}}}}}")).collect();
    let tree = Tree::new(format!("include: [{}]", many.join(", ")));
    let tree = tree.with("big.sls", format!("a: {}", "x".repeat(1 << 20)));
    assert!(tree.error().await.contains("too large"));
}

#[tokio::test]
async fn no_break_spaces_from_a_web_page_are_named() {
    let indented = Tree::new("db:\n\u{a0}\u{a0}password: hunter2");
    assert!(indented.error().await.contains("line 2: indented with a no-break space"));
    let top =
        Tree::new("a: 1").with("top.sls", "base:\n  'os:X':\n    - match:\u{a0}grain\n    - main");
    assert!(top.error().await.contains("no-break space"));
}

#[cfg(not(feature = "jinja"))]
#[tokio::test]
async fn a_template_is_an_error_without_the_feature() {
    for template in ["a: 1\nb: '{{ grains.id }}'", "a: 1\n# {% if x %}", "a: 1\nb: x {# c #}"] {
        let error = Tree::new(template).error().await;
        assert!(error.contains("line 2") && error.contains("`jinja`"), "{error}");
    }
}

#[tokio::test]
async fn a_minion_cannot_make_its_pillar_costly_with_grains_or_an_override() {
    let grains = Map::new().with("x", ",".repeat(5 << 20));
    assert!(only_error(&Tree::new("a: 1").pillar(grains).await).contains("grains take over"));

    let names: Vec<_> = (0..100).map(|number| format!("s{number}")).collect();
    let tree = Tree::new("").with("top.sls", format!("base: {{'*': {names:?}}}"));
    let tree = names.iter().fold(tree, |tree, name| tree.with(&format!("{name}.sls"), "a: 1"));
    let mut request = PillarRequest::default();
    request.pillar_override = Map::new().with("k".repeat(4 << 20), 1);
    let errors = tree.answer(request).await.remove("_errors").unwrap();
    assert!(errors.to_string().contains("too large"), "{errors}");
}

#[tokio::test]
async fn an_external_pillar_on_demand_is_an_error_and_not_the_plain_pillar() {
    let mut request = PillarRequest::default();
    request.ext = Some(Map::new().with("libvirt", "_").into());
    assert!(only_error(&Tree::new("a: 1").answer(request).await).contains("pillar.ext"));
}

#[tokio::test]
async fn a_target_that_takes_too_much_work_is_an_error_and_not_a_miss() {
    let tree = Tree::new("a: 1").with("top.sls", r"base: {'P@x:(a*)*(a*)*\1b': [main]}");
    let grains = Map::new().with("x", "a".repeat(10_000));
    assert_eq!(tree.kinds(grains).await, [PillarErrorKind::Limit]);
}
