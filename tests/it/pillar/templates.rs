use saltstack_sdk::config::parse_yaml;
use saltstack_sdk::{Map, Value};

use super::{Tree, only_error};

fn grain(value: impl Into<Value>) -> Map {
    Map::new().with("x", value)
}

async fn assert_refused(template: &str, x: impl Into<Value>) {
    let tree = Tree::new(template).with("part.sls", "part: {{ given }}");
    let pillar = tree.pillar(grain(x)).await;
    assert!(only_error(&pillar).contains("read as YAML syntax"), "{template}: {pillar}");
}

#[tokio::test]
async fn a_grain_cannot_start_a_line_by_any_route() {
    let attack = "b\ninclude: [secrets]";
    for route in [
        "{{ grains.x }}",
        "{{ grains['x'] | trim | lower | replace('q', 'r') }}",
        "{{ grains.x[:2] }}{{ grains.x[2:] }}",
        "{% for c in grains.x %}{{ c }}{% endfor %}",
        "{{ grains.x | list | join }}",
        "{{ grains.x | reverse | reverse | safe }}",
        "{{ 'c' ~ grains.get('x') }}",
        "{{ salt['grains.get']('x') }}",
        "{{ grains.values() | first }}",
        "{{ '%s' | format(grains.x) }}",
        "{{ '{0[x]}'.format(grains) }}",
        "{{ grains.x | json | load_json }}",
        "{{ grains.x | load_text }}",
        "{% set y %}{{ grains.x }}{% endset %}{{ y }}",
        "{% set y %}z{% endset %}{{ y | replace('z', grains.x) }}",
        "{% set y %}z{% endset %}{{ [y, grains.x] | join }}",
        "{% set y %}z{% endset %}{{ y + grains.x }}",
        "{% set y %}%s{% endset %}{{ y | format(grains.x) }}",
        "{% macro m(y) %}{{ y }}{% endmacro %}{{ m(grains.x) }}",
        "{% filter lower %}{{ grains.x }}{% endfilter %}",
        "{% autoescape false %}{{ grains.x }}{% endautoescape %}",
    ] {
        assert_refused(&format!("a: {route}\n"), attack).await;
    }
    assert_refused("a: {{ grains.x }}", attack.replace('\n', "\r")).await;
    assert_refused("a: {{ grains.x | first }}", Map::new().with(attack, 1)).await;
    assert_refused("a: {{ grains.x }}", Value::Bytes(b"\xff\nb: 1".to_vec())).await;
    assert_refused("a: {{ grains.x | load_json }}", r#""b\u000ac\u003a 1""#).await;
    assert_refused("a: b{{ '%c' | format(grains.x) }}c: 1", 10).await;
    assert_refused("a: b{{ '{:c}'.format(grains.x) }}c: 1", 10).await;
    assert_refused("include: [{part: {defaults: {given: {{ grains.x | json }} }}}]", attack).await;
}

#[tokio::test]
async fn unicode_line_breaks_in_a_grain_stay_inside_its_value() {
    for separator in ['\u{85}', '\u{2028}', '\u{2029}'] {
        for route in ["{{ grains.x }}", "{{ grains.x | indent(0) }}", "\"{{ grains.x }}\""] {
            let tree = Tree::new(format!("a: {route}\n"));
            let pillar = tree.pillar(grain(format!("b{separator}include: [secrets]"))).await;
            assert!(pillar.len() == 1 && !pillar.to_string().contains("hunter2"), "{pillar}");
        }
    }
}

#[tokio::test]
async fn a_grain_cannot_shape_the_document_within_a_line() {
    for (template, attack) in [
        ("{a: {{ grains.x }} }", "b, include: [secrets]"),
        ("{a: '{{ grains.x }}'}", "b', include: [secrets], c: 'd"),
        ("{a: \"{{ grains.x }}\"}", "b\", admin: true, c: \"d"),
        ("{a: '{{ grains.x | json }}'}", "b', admin: true, c: 'd"),
        ("roles: [{{ grains.x }}]", "web, admin"),
        ("{{ grains.x }}: 1", "include: [secrets] #"),
        ("{% if false %}{% endif %}a: &key hunter2\nb: {{ grains.x }}", "*key"),
        ("a: {{ grains.x }}.example.org", "b #"),
        ("a:\n  b: 1\n{{ grains.x }}: 2", "  admin"),
        ("a:\n  {{ grains.x }}", "- b"),
        ("{{ grains.x }}:\n  admin: true", "<<"),
        ("a:\n  {{ grains.x | trim }}", " - b"),
        ("a:\n{{ grains.x | indent(2, true) }}", "- b"),
        ("a:\n  b: 1\n{{ grains.x.split('.')[1] }}: 2", "q.  admin"),
        ("a:\n  - {{ grains.x.split('-')[0] }}", "b:-c"),
    ] {
        assert_refused(template, attack).await;
    }
}

#[tokio::test]
async fn a_grain_cannot_spell_the_include_key() {
    let tags = Map::new().with("include", vec!["secrets"]);
    for template in [
        "{% for key, value in grains.x.items() %}{{ key }}: {{ value }}\n{% endfor %}",
        "{{ grains.x | yaml }}",
        "{% if false %}include: []{% else %}{{ grains.x | yaml(False) }}{% endif %}",
    ] {
        assert_refused(template, tags.clone()).await;
    }
}

#[tokio::test]
async fn any_grain_passes_whole_through_a_serializer() {
    let texts =
        ["a\nb: [c]", "it's \"q\" \\", "#x", "- a", "yes", "", " a", "\u{2028}\0ž", "{{ 1 }}"];
    for filter in
        ["json", "tojson", "yaml", "yaml(False)", "yaml_encode", "yaml_dquote", "yaml_squote"]
    {
        let tree = Tree::new(format!("x: {{{{ grains.x | {filter} }}}}\n"));
        for text in texts {
            assert_eq!(tree.pillar(grain(text)).await, grain(text), "{filter}");
        }
    }
}

#[tokio::test]
async fn a_dash_or_a_space_in_a_grain_changes_no_honest_template() {
    for (template, expected) in [
        ("x: {{ grains.x }}-{{ -1 }}{{ ' z' }}", "a-b c--1 z"),
        ("x: {{ grains.x | json | base64_encode }}", "ImEtYiBjIg=="),
        ("x: {{ (grains.x | json | md5) == ('\"a-b c\"' | md5) }} so", "True so"),
        ("x: |-\n{{ grains.x | indent(2, true) }}", "a-b c"),
        ("{% set d = {'include': 'e'} %}x: {{ grains.x }} {{ d.include }}", "a-b c e"),
        (
            "{% set d = {'to_include': 'e'} %}include: []\nx: {{ grains.x }} {{ d.to_include }}",
            "a-b c e",
        ),
    ] {
        assert_eq!(Tree::new(template).pillar(grain("a-b c")).await, grain(expected), "{template}");
    }
}

#[tokio::test]
async fn json_leaves_the_letters_of_any_script_as_they_are() {
    let tree = Tree::new("x: {{ grains.x | json }}\nblock: |-\n  {{ grains.x | json }}\n");
    assert_eq!(tree.pillar(grain("ž🦀")).await, grain("ž🦀").with("block", "\"ž🦀\""));
}

#[tokio::test]
async fn regular_expressions_are_read_as_python_reads_them() {
    for (expression, expected) in [
        (r"'a\n' | regex_match('(a)$') | first", "a"),
        (r"'C:\\Zip' | regex_search('\\\\(Z.p)') | first", "Zip"),
        (r"'ab' | regex_replace('(a)(?P<second>b)', '\\g<second>\\1')", "ba"),
        (r"'x\nAB' | regex_search('^(a.)', ignorecase=True, multiline=True) | first", "AB"),
    ] {
        let tree = Tree::new(format!("x: {{{{ {expression} }}}}"));
        assert_eq!(tree.pillar(Map::new()).await, grain(expected), "{expression}");
    }
}

#[tokio::test]
async fn a_templates_logic_sees_grains_as_they_are() {
    let tree = Tree::new(
        "{% for role in grains.x.split(',') %}{{ role }}: {{ grains.x == 'web,db' }}\n{% endfor %}id: {{ grains.id }}",
    );
    let pillar = tree.pillar(grain("web,db").with("id", "db1")).await;
    assert_eq!(Value::from(pillar), parse_yaml("{web: true, db: true, id: web1}").unwrap());
}

#[tokio::test]
async fn what_is_unsupported_is_an_error_with_file_and_line() {
    for expression in [
        "{{ salt['cmd.run']('hunter2') }}",
        "{{ salt.hunter2.get('a') }}",
        "{{ 'a' | hunter2 }}",
        "{{ hunter2 }}",
        "{{ opts.get('hunter2', 1) }}",
        "{{ opts.hunter2 | default(1) }}",
        "{{ 'hunter2' + 1 }}",
        "{% hunter2 %}",
        "{{ 'a: [hunter2' | load_yaml }}",
        "{% include '../outside.sls' %}",
        "{% set l = [] %}{% do l.append([l]) %}",
    ] {
        let text = format!("a: 1\nb: {expression}\n");
        let error = Tree::new(&text).error().await;
        assert!(error.contains("\"main.sls\": line 2: "), "{expression}: {error}");
        let error = Tree::new("{% include 'part' %}").with("part", &text).error().await;
        assert!(error.contains("\"part\": line 2: "), "{expression}: {error}");
    }
}

#[tokio::test]
async fn rendering_is_bounded_in_work_and_size() {
    for (template, cause) in [
        (
            "{% for a in range(grains.x) %}{% for b in range(grains.x) %}{% endfor %}{% endfor %}",
            "too much work",
        ),
        ("{% for a in range(20) %}{{ 'x' * grains.x * 10 }}{% endfor %}", "over 16 MiB"),
        (
            "{% set n = namespace(s='x') %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
            "too much work",
        ),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "line 1"),
        ("{% include 'main.sls' %}", "line 1"),
        ("{{ 'a\nb' | indent(grains.x ** 2) }}", "line 2"),
        ("{% set s = 'x' * grains.x %}{{ s.replace('x', s) }}", "too much work"),
        ("{% set s = 'x' * grains.x %}{{ s.join(s) }}", "too much work"),
        ("{{ '{:>99999999999}'.format(1) }}", "line 1"),
        (
            "{% set l = range(grains.x) | list %}{% for a in range(200) %}{{ l | traverse('a') }}{% endfor %}",
            "too much work",
        ),
    ] {
        let error = only_error(&Tree::new(template).pillar(grain(99_999)).await);
        assert!(error.contains(cause), "{template}: {error}");
    }
}

#[tokio::test]
async fn a_key_that_a_minion_repeats_counts_once() {
    let repeats = |key: Value| Map::from_iter((0..3).map(|number| (key.clone(), number)));
    let mut request = saltstack_sdk::commands::PillarRequest::default();
    request.grains = repeats("a".into()).with("nan", vec![repeats(f64::NAN.into())]);
    request.grains.extend(repeats(vec![1].into()));
    request.pillar_override =
        ["b", "c"].map(|key| ("over", Map::new().with(key, 1))).into_iter().collect();
    let tree = Tree::new(
        "keys: {{ grains | list }}\na: {{ grains.a }}\nnan: {{ grains.nan[0] | length }}",
    );
    let expected = parse_yaml("{over: {c: 1}, keys: [a, nan, id], a: 2, nan: 1}").unwrap();
    assert_eq!(Value::from(tree.answer(request).await), expected);
}
