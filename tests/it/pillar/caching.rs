//! What is kept from one compilation for the next must never show.

use testkit::eventually;

use super::*;

async fn compile(files: &PillarFiles, id: &str, role: &str) -> String {
    let mut request = PillarRequest::default();
    request.grains.insert("role", role);
    files.compile(&id.parse().unwrap(), &request).await.to_string()
}

#[tokio::test]
async fn an_edit_shows_in_the_next_answer_even_with_the_same_size_and_time() {
    let tree = Tree::new("{% import_yaml 'map.yaml' as map %}\nmain: {{ map.n }}-1")
        .with("map.yaml", "n: a1")
        .with("plain.sls", "plain: 1")
        .with("other.sls", "other: 1")
        .with("top.sls", "base: {'*': [main, plain]}");
    let root = tree.0.path().join("root");
    let written = fs::metadata(root.join("top.sls")).unwrap().modified().unwrap();
    eventually("the files to settle", async || written.elapsed().unwrap().as_millis() > 2200).await;
    let files = PillarFiles::new(Roots::base(&root));
    assert_eq!(compile(&files, "web1", "").await, r#"{"main": "a1-1", "plain": 1}"#);
    for (file, old, new, expected) in [
        ("plain.sls", "1", "2", r#"{"main": "a1-1", "plain": 2}"#),
        ("plain.sls", "2", "3", r#"{"main": "a1-1", "plain": 3}"#),
        ("map.yaml", "1", "2", r#"{"main": "a2-1", "plain": 3}"#),
        ("main.sls", "-1", "-2", r#"{"main": "a2-2", "plain": 3}"#),
        ("top.sls", "plain", "other", r#"{"main": "a2-2", "other": 1}"#),
    ] {
        let path = root.join(file);
        let modified = fs::metadata(&path).unwrap().modified().unwrap();
        fs::write(&path, fs::read_to_string(&path).unwrap().replace(old, new)).unwrap();
        fs::File::open(&path).unwrap().set_modified(modified).unwrap();
        assert_eq!(compile(&files, "web1", "").await, expected);
    }
}

#[tokio::test]
async fn each_minion_gets_its_own_pillar_from_a_templated_top_file() {
    let tree = Tree::new("id: {{ grains.id }}\nraw: !!binary dGV4dA==").with(
        "top.sls",
        "base: {'*': [main], 'db*': [{{ 'secrets' if grains.role == 'a' else 'main' }}]}",
    );
    let files = PillarFiles::new(Roots::base(tree.0.path().join("root")));
    let mut first = Vec::new();
    for round in 0..2 {
        let mut answers = Vec::new();
        for (id, role, has_secret) in
            [("db1", "a", true), ("db1", "b", false), ("web1", "a", false)]
        {
            let pillar = compile(&files, id, role).await;
            assert!(pillar.contains(id) && pillar.contains("hunter2") == has_secret, "{pillar}");
            answers.push(pillar);
        }
        assert!(round == 0 || answers == first, "{answers:?} after {first:?}");
        first = answers;
    }
}

#[tokio::test]
async fn a_grain_is_refused_even_if_the_template_has_rendered_the_same_text_by_itself() {
    let tree = Tree::new("a: {{ '[1]' if grains.role == 'own' else grains.role }}");
    let files = PillarFiles::new(Roots::base(tree.0.path().join("root")));
    assert_eq!(compile(&files, "web1", "own").await, r#"{"a": [1]}"#);
    assert!(compile(&files, "web1", "[1]").await.contains("a grain would be read as YAML syntax"));
}

#[tokio::test]
async fn a_file_that_appears_or_goes_shows_in_the_next_answer() {
    let tree = Tree::new("{% include 'extra.yaml' ignore missing %}\ninclude: [apps.*]")
        .with("apps/a/init.sls", "a: init");
    let (root, first) = (tree.0.path().join("root"), tree.0.path().join("first"));
    let files = PillarFiles::new(Roots::base(&first).with("base", &root));
    assert_eq!(compile(&files, "web1", "").await, r#"{"a": "init"}"#);
    for (folder, path, content, expected) in [
        (&root, "apps/a.sls", "a: 1", r#"{"a": 1}"#),
        (&root, "apps/b.sls", "b: 2", r#"{"a": 1, "b": 2}"#),
        (&root, "extra.yaml", "c: 3", r#"{"a": 1, "b": 2, "c": 3}"#),
        (&first, "apps/b.sls", "b: 4", r#"{"a": 1, "b": 4, "c": 3}"#),
    ] {
        write(folder, path, content);
        assert_eq!(compile(&files, "web1", "").await, expected);
    }
    fs::remove_dir_all(&first).unwrap();
    assert!(compile(&files, "web1", "").await.contains("_errors"));
}

#[tokio::test]
async fn templates_that_draw_lots_or_log_run_for_every_request() {
    let tree = Tree::new("lot: {{ range(1000) | random }}");
    let files = PillarFiles::new(Roots::base(tree.0.path().join("root")));
    let first = compile(&files, "web1", "").await;
    eventually("another lot", async || compile(&files, "web1", "").await != first).await;

    let _tree = tree.with("main.sls", "{% do salt['log.error']('hello') %}");
    for _ in 0..2 {
        let log = testkit::Log::capture();
        compile(&files, "web1", "").await;
        assert!(log.has("a template says"));
    }
}
