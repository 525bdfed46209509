use saltstack_sdk::commands::PillarRequest;
use saltstack_sdk::config::parse_yaml;
use saltstack_sdk::services::PillarErrorKind;
use saltstack_sdk::{Map, Value};

use super::grains::grain;
use super::{Tree, only_error};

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
async fn an_error_has_its_kind_file_and_line_and_names_the_construct_but_no_value() {
    use PillarErrorKind::{Invalid, Unsupported};
    for (expression, kind, named) in [
        ("{{ salt['cmd.run']('hunter2') }}", Unsupported, "\"cmd.run\""),
        ("{{ salt.vault.read('hunter2') }}", Unsupported, "\"vault.read\""),
        ("{{ salt['x.y'] is defined }}", Unsupported, "\"x.y\""),
        ("{{ 'x.y' in salt }}", Unsupported, "\"x.y\""),
        ("{{ opts.get('cachedir', 'hunter2') }}", Unsupported, "\"cachedir\""),
        ("{{ 'hunter2' | json_query('a') }}", Unsupported, "`json_query`"),
        ("{{ 'hunter2'.encode() }}", Unsupported, "`encode`"),
        ("{% do pillar.update(a='hunter2') %}", Unsupported, "`pillar`"),
        ("{{ 'hunter2' | shout }}", Invalid, "filter \"shout\""),
        ("{{ 'hunter2' is loud }}", Invalid, "test \"loud\""),
        ("{{ shout('hunter2') }}", Invalid, "\"shout\""),
        ("{{ 'hunter2'.shout() }}", Invalid, "\"shout\""),
        ("{% shout 'hunter2' %}", Invalid, "tag \"shout\""),
        ("{{ hunter2 }}", Invalid, "undefined"),
        ("{{ raise('hunter2') }}", Invalid, "`raise`"),
        ("{{ 'hunter2' + 1 }}", Invalid, "`+`"),
        ("{{ ‘hunter2’ }}", Invalid, "typographic quotes"),
        ("{{ 'a: [hunter2' | load_yaml }}", Invalid, "`load_yaml`"),
        ("{% include '../outside.sls' ignore missing %}", Invalid, "outside the root"),
    ] {
        let text = format!("a: 1\nb: {expression}\n");
        let included = Tree::new("{% include 'part' %}").with("part", &text);
        for (tree, file) in [(Tree::new(&text), "main.sls"), (included, "part")] {
            let error = tree.error().await;
            let is_placed = error.contains(&format!("\"{file}\": line 2: "));
            assert!(is_placed && error.contains(named), "{expression}: {error}");
            assert_eq!(tree.kinds(Map::new()).await, [kind], "{expression}");
        }
    }
}

#[tokio::test]
async fn a_templates_words_reach_the_minion_only_without_pillar_safe_render_error() {
    let (log, tree) = (testkit::Log::capture(), Tree::new("{{ raise('no such role') }}"));
    assert!(!tree.error().await.contains("no such role") && log.has("no such role"));
    let files = tree.configured("pillar_roots: {base: [$ROOT]}\npillar_safe_render_error: false");
    let pillar = files.compile(&"web1".parse().unwrap(), &PillarRequest::default()).await;
    assert!(only_error(&pillar).contains("no such role"), "{pillar}");
}

/// Salt 3008 judges the master's own id here.
#[tokio::test]
async fn match_and_config_judge_the_minion_that_asks() {
    let tree = Tree::new(
        "x: {{ [salt['match.glob']('web*'), salt.match.list('db1'), salt.match.compound('E@w.b1'),
            salt['match.filter_by']({'db*': 'db', 'web*': 'web'}),
            salt.match.ifelse('db*', 1, 'web1', 2, 3), salt['config.get']('id')] }}",
    );
    let expected = parse_yaml("[true, false, true, web, 2, web1]").unwrap();
    assert_eq!(tree.pillar(Map::new().with("id", "db1")).await, grain(expected));
}

#[tokio::test]
async fn a_template_writes_to_the_masters_log() {
    let log = testkit::Log::capture();
    let tree = Tree::new("x: {{ salt['log.debug']('of ' ~ grains.x) }}");
    assert_eq!(tree.pillar(grain("a\nb")).await, grain(true));
    assert!(log.has(r#""of a\nb""#));
}

#[tokio::test]
async fn random_chooses_each_item_sometimes() {
    let tree = Tree::new(
        "{% set l = [] %}{% for _ in range(200) %}{% do l.append([1, 2] | random) %}{% endfor %}
x: {{ l | unique | sort }}",
    );
    assert_eq!(tree.pillar(Map::new()).await, grain(vec![1, 2]));
}

#[tokio::test]
async fn no_depth_of_templates_or_values_overflows_the_stack() {
    let repeated = |start: &str, middle: &str, end: &str| {
        [start.repeat(20_000), middle.to_owned(), end.repeat(20_000)].concat()
    };
    let chained = |link: &str, last: &str| {
        let grow = format!("{{% for _ in range(20000) %}}{{% set n.v = {link} %}}{{% endfor %}}");
        format!("{{% set n = namespace(v=[1]) %}}{grow}{{{{ {last} }}}}")
    };
    for template in [
        format!("{{{{ {} }}}}", repeated("(", "1", ")")),
        format!("{{{{ {} }}}}", repeated("not ", "1", "")),
        format!("{{{{ {} }}}}", repeated("", "1", " + 1")),
        format!("{{{{ {} }}}}", repeated("", "1", " | abs")),
        repeated("{% if 1 %}", "", "{% endif %}"),
        chained("[n.v]", "n.v"),
        chained("{'a': n.v}", "n.v | yaml"),
        chained("(n.v,)", "{n.v: 1}"),
        chained("n.v | select", "n.v | list"),
        chained("[n.v]", "salt.defaults.deepcopy(n.v)"),
        "{% set l = [] %}{% do l.append(l) %}{{ l | json }}".into(),
        "{% extends 'main.sls' %}".into(),
        format!("#!json\n{}", repeated("[", "", "]")),
    ] {
        let kinds = Tree::new(&template).kinds(Map::new()).await;
        assert_eq!(kinds, [PillarErrorKind::Limit], "{template:.200}");
    }
    for link in ["namespace(v=n.v)", "joiner(n.v)", "cycler(n.v)", "[n.v].copy", "{1: n.v}.items()"]
    {
        let tree = Tree::new(chained(link, "'x: 1'"));
        assert_eq!(tree.pillar(Map::new()).await, grain(1), "{link}");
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
            "over 16 MiB",
        ),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "line 1"),
        ("{% include 'main.sls' %}", "line 1"),
        ("{{ 'a\nb' | indent(grains.x ** 2) }}", "line 2"),
        ("{% set s = 'x' * grains.x %}{{ s.replace('x', s) }}", "over 16 MiB"),
        ("{% set s = 'x' * grains.x %}{{ s.join(s) }}", "over 16 MiB"),
        ("{{ [1] * grains.x ** 2 }}", "too much work"),
        ("{{ [1] | batch(grains.x ** 2, 0) | list }}", "too much work"),
        ("{{ '%.*d' % (grains.x ** 2, 1) }}", "over 16 MiB"),
        ("{% set l = [1] %}{% for a in l %}{% do l.extend(l) %}{% endfor %}", "too much work"),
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
    let mut request = PillarRequest::default();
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
