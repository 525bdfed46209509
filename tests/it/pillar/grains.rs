//! A minion's grains as the templates' input.

use saltstack_sdk::services::PillarErrorKind;
use saltstack_sdk::{Map, Value};

use super::{Tree, only_error};

pub(super) fn grain(value: impl Into<Value>) -> Map {
    Map::new().with("x", value)
}

async fn assert_refused(template: &str, x: impl Into<Value>) {
    let tree = Tree::new(template).with("part.sls", "part: {{ given }}");
    let pillar = tree.pillar(grain(x)).await;
    assert!(pillar.get("_errors").is_some(), "{template}: {pillar}");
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
        "{{ '%s' % grains.x }}",
        "{{ '%-30s' % grains.x }}",
        "{{ grains.x.partition('q')[0] }}",
        "{{ grains.x | regex_search('(?s)(.*)') | first }}",
        "{{ [grains.x] | map('lower') | first }}",
        "{{ salt['config.get']('x') }}",
        "{{ opts.grains.x }}",
        "{{ salt.slsutil.merge({}, grains).x }}",
        "{% set y %} {{ grains.x }} {% endset %}{{ y | trim }}",
        "{% set y %}{{ grains.x }}{% endset %}{{ y | indent(0) }}",
        "{% autoescape false %}{{ grains.x }}{% endautoescape %}",
    ] {
        assert_refused(&format!("a: {route}\n"), attack).await;
    }
    assert_refused("a: {{ grains.x }}", attack.replace('\n', "\r")).await;
    assert_refused("a: {{ grains.x | first }}", Map::new().with(attack, 1)).await;
    let bytes = grain(Value::Bytes(b"\xff\nb: 1".to_vec()));
    assert_eq!(Tree::new("a: {{ grains.x }}").kinds(bytes).await, [PillarErrorKind::Invalid]);
    assert_refused("a: {{ grains.x | base64_decode }}", "YgpjOiAx").await;
    assert_refused("a: {{ 'b' | regex_replace('b', grains.x) }}", r"b\nc: 1").await;
    assert_refused("a:\n  - {{ grains.x | yaml }}", "b".repeat(90) + " - admin").await;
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
        "{{ grains.x | json }}",
        "{% for c in grains.x | first %}{{ c }}{% endfor %}: [secrets]",
        "{% if false %}include: []{% else %}{{ grains.x | yaml(False) }}{% endif %}",
    ] {
        assert_refused(template, tags.clone()).await;
    }
}

#[tokio::test]
async fn any_grain_passes_whole_through_a_serializer() {
    let texts =
        ["a\nb: [c]", "it's \"q\" \\", "#x", "- a", "yes", "", " a", "\u{2028}ž", "{{ 1 }}"];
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
async fn defaults_stay_the_minions_words_through_a_file_that_does_not_print_them() {
    let tree = Tree::new("include: [{middle: {defaults: {given: {{ grains.x | json }} }}}]")
        .with("middle.sls", "include: [part]")
        .with("part.sls", "part: {{ given }}");
    assert_eq!(tree.kinds(grain("b\nadmin: true")).await, [PillarErrorKind::UnsafeGrain]);
}

#[tokio::test]
async fn a_grain_cannot_shape_json_or_loaded_text() {
    for (template, words) in [
        ("#!jinja|json\n{\"a\": \"{{ grains.x }}\"}", "b\", \"admin\": \"c"),
        ("{% load_yaml as d %}a: {{ grains.x }}{% endload %}{{ d | json }}", "b\nadmin: 1"),
        ("{{ ('a: ' ~ grains.x) | load_yaml | json }}", "b\nadmin: 1"),
        ("a: {{ salt['config.get']('x') }}", "sdb://vault/secret"),
    ] {
        let kinds = Tree::new(template).kinds(grain(words)).await;
        assert_eq!(kinds, [PillarErrorKind::UnsafeGrain], "{template}");
    }
}

#[tokio::test]
async fn a_comment_in_a_grain_may_hide_only_the_grains_own_words() {
    let pillar = Tree::new("x: {{ grains.x }}\ny: 1").pillar(grain("#1 SMP")).await;
    assert_eq!(pillar, grain(()).with("y", 1));
    assert_refused("x: {{ grains.x }}\ny: 1", "#1\nadmin: true").await;
    assert_refused("x: {{ grains.x }} so\n", "a #1").await;
    assert_refused("{% macro m() %}{{ grains.x }}{% endmacro %}x: {{ m() }}.org\n", "a #").await;
}

#[tokio::test]
async fn no_chain_of_filters_and_methods_launders_a_grain() {
    let steps = "X | lower;X | title;X | trim;X | string;X | safe;X | e;X | center(9);X | indent(0);\
        X | indent(2, true);X | replace('q', 'r');X | truncate(99);X | wordwrap(3, true, none, false);\
        X | striptags;X | reverse | reverse;X | list | join;X | batch(2) | map('join') | join;\
        [X] | first;[X] | unique | max;[X];{'k': X};{X: 1} | dictsort | first | first;X | json;X | tojson;\
        X | yaml;[X] | yaml(false);X | yaml_squote;X | yaml_dquote;X | pprint;X | quote;X | json | load_json;\
        X | base64_encode | base64_decode;X | regex_replace('(q)', '');X ~ '';'' + X;X * 1;X[0:];\
        '%s' % X;'%3s' % X;'%r' % X;'{}'.format(X);'{:>3}'.format(X);X.format();X % ();X.strip('q');\
        X.split('q') | join;X.splitlines(true) | join;X.zfill(1);X.swapcase();X.expandtabs();same(X)";
    let steps: Vec<_> = steps.split(';').collect();
    let attacks = ["b\nc: 1", "b'\nc: 1\nd: '", "b\"\nc: 1\nd: \"", "b\u{2028}c: 1", "b\rc: 1 #"];
    let mut random = fastrand::Rng::with_seed(1);
    let (tree, mut refused) = (Tree::new(""), 0);
    for step in steps.iter().cycle().take(steps.len() * 12) {
        let more = random.choice(&steps).unwrap().replace('X', "(grains.x)");
        let expression = step.replace('X', &format!("({more})"));
        let quote = random.choice(["", "'", "\""]).unwrap();
        let template = format!(
            "{{% macro same(x) %}}{{{{ x }}}}{{% endmacro %}}a: {quote}{{{{ {expression} }}}}{quote}\n"
        );
        super::write(tree.0.path(), "root/main.sls", &template);
        let pillar = tree.pillar(grain(random.choice(attacks).unwrap())).await;
        assert_eq!(pillar.len(), 1, "{template}: {pillar}");
        refused += usize::from(pillar.to_string().contains("read as YAML syntax"));
    }
    assert!(refused > steps.len(), "{refused}");
}

#[tokio::test]
async fn a_binary_key_in_one_grain_fails_only_the_templates_that_use_it() {
    let grains = grain("ok").with("odd", Map::new().with(Value::Bytes(vec![0xff]), 1));
    let pillar = Tree::new("a: {{ grains.x }}").pillar(grains.clone()).await;
    assert_eq!(pillar, Map::new().with("a", "ok"));
    assert_eq!(Tree::new("a: {{ grains.odd }}").kinds(grains).await, [PillarErrorKind::Invalid]);
}
