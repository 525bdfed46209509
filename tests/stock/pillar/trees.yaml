# Each tree has `files` under its environments' folders, and may have master `options` and fields of
# the `request`. Without a top file, everyone gets `main`. `fails` says that Salt reports `_errors`.

every matcher:
  files:
    base/top.sls: |
      base:
        'web*': [glob]
        'db*': [never]
        'G@os:Debian and not E@db.*': [compound]
        'os:deb*': [{match: grain}, grain]
        'os:Red.*': [{match: grain_pcre}, never]
        'os:Deb.*': [{match: grain_pcre}, grain_pcre]
        'web\d': [{match: pcre}, pcre]
        'db1,web1': [{match: list}, list]
        '10.0.0.0/8': [{match: ipcidr}, ipcidr]
        'web?': [{match: glob}, glob, named_glob]
        'front': [{match: nodegroup}, nodegroup]
        'N@front': [in_compound]
        'glob:1': [{match: pillar}, never]
    base/never.sls: 'never: 1'
    base/glob.sls: 'glob: 1'
    base/compound.sls: 'compound: 1'
    base/grain.sls: 'grain: 1'
    base/grain_pcre.sls: 'grain_pcre: 1'
    base/pcre.sls: 'pcre: 1'
    base/list.sls: 'list: 1'
    base/ipcidr.sls: 'ipcidr: 1'
    base/named_glob.sls: 'named_glob: 1'
    base/nodegroup.sls: 'nodegroup: 1'
    base/in_compound.sls: 'in_compound: 1'
  options: {nodegroups: {front: 'L@web1,web2'}}

order, ignore_missing, wildcards and init:
  files:
    base/top.sls: |
      include: [more_top]
      base:
        '*': [{order: 2}, last]
        'web*': [{order: '1'}, 'users.*', app, app/extra, both]
        'web1': [{ignore_missing: true}, nowhere, empty, comment]
    base/more_top.sls: 'base: {"w*": [from_second_top]}'
    base/from_second_top.sls: 'second_top: yes'
    base/last.sls: 'who: last'
    base/users/b.sls: '{who: b, users: {b: 2, both: b}}'
    base/users/a.sls: '{who: a, users: {a: 1, both: a}}'
    base/users/deep/init.sls: 'users: {deep: 3}'
    base/app/init.sls: 'app: {port: 0644, on: yes, at: 12:30, day: 2024-02-29, 2: two}'
    base/app/extra.sls: 'app: {extra: ~}'
    base/both.sls: 'both: file'
    base/both/init.sls: 'both: init'
    base/empty.sls: ''
    base/comment.sls: '# nothing'

includes: &includes
  files:
    base/top.sls: 'base: {"*": [app, again]}'
    base/app/init.sls: |
      include:
        - .ports
        - common
        - 'lib.*'
        - shared: {key: 'deep:er'}
        - loop
      app: {name: own, list: [own, both]}
    base/app/ports.sls: '{include: [.sibling], app: {name: ports, port: 80, list: [both, {a: 1, b: 2}]}}'
    base/app/sibling.sls: 'app: {sibling: 1, port: 1, list: [{b: 2, a: 1}, {a: 1, b: 2}]}'
    base/common.sls: '{app: {common: true}, only: common}'
    base/lib/x.sls: 'lib: [x]'
    base/lib/y.sls: 'lib: [y, y]'
    base/shared.sls: 'shared: 1'
    base/loop.sls: '{include: [app], loop: 1}'
    base/again.sls: '{include: [{app.ports: {key: again}}], only: again}'
includes that override:
  <<: *includes
  options: {pillar_includes_override_sls: true}
merged lists:
  <<: *includes
  options: {pillar_merge_lists: true}
  request: {pillar_override: {lib: [z], app: {name: override}}}
overwriting:
  <<: *includes
  options: {pillar_source_merging_strategy: overwrite}

environments: &environments
  files:
    base/top.sls: '{base: {"*": [a]}, dev: {"*": [a]}}'
    base/a.sls: '{env: base, base: 1}'
    base2/a.sls: 'hidden: by the first root'
    dev/top.sls: 'dev: {"web*": [b]}'
    dev/a.sls: '{env: dev, dev: 1}'
    dev/b.sls: 'b: 1'
  options: &roots
    pillar_roots: {base: [$DIR/base, $DIR/base2, $DIR/absent], dev: [$DIR/dev]}
pillarenv:
  <<: *environments
  request: {pillarenv: dev}
an unknown pillarenv:
  <<: *environments
  request: {pillarenv: qa, pillar_override: {only: this}}
pillarenv from saltenv:
  <<: *environments
  options: {<<: *roots, pillarenv_from_saltenv: true}
  request: {saltenv: base}
env_order:
  <<: *environments
  options: {<<: *roots, env_order: [dev, base]}
no merging of environments:
  <<: *environments
  options: {<<: *roots, pillar_source_merging_strategy: none}
  request: {saltenv: dev}
any environment:
  <<: *environments
  options: {pillar_roots: {__env__: [$DIR/__env__]}}
  request: {pillarenv: dev}

shebang lines:
  files:
    base/top.sls: 'base: {"*": [plain, path, old]}'
    base/plain.sls: "#!yaml\nplain: '{{ kept }}'\n"
    base/path.sls: "#!/bin/sh\npath: 1\n"
    base/old.sls: "#!jinja | yaml\nold: 1\n"

a missing file:
  files: {base/main.sls: 'include: [nowhere]'}
  fails: true
a list for a file:
  files: {base/main.sls: '- a'}
  fails: true
a repeated key:
  files: {base/main.sls: "a: 1\na: 2"}
  fails: true
an environment with no roots:
  files: {base/top.sls: 'qa: {"*": [a]}'}
  fails: true

malformed targets beside a good one:
  files:
    base/top.sls: |
      base:
        '*': [main]
        'lab box': [never]
        'N@nowhere': [never]
        'nowhere': [{match: nodegroup}, never]
        'N@circle': [never]
        'os': [{match: grain}, never]
        '10.0.0.0/99': [{match: ipcidr}, never]
        12: [never]
    base/main.sls: 'a: 1'
    base/never.sls: 'never: 1'
  options: {nodegroups: {circle: 'N@circle'}}

json:
  files:
    base/top.sls: 'base: {"*": [main, empty]}'
    base/main.sls: |
      #!json
      {"include": ["part"], "a": 1, "a": [1e3, 0.1, "yes", "\u017e{{ b }}", null]}
    base/part.sls: 'part: 1'
    base/empty.sls: "#!json\n"
json as the renderer:
  files: {base/top.sls: '{"base": {"*": ["main"]}}', base/main.sls: '{"a": 1e3}'}
  options: {renderer: json}
yaml that is not json:
  files: {base/main.sls: "#!json\n{a: 1}"}
  fails: true

what salt passes over:
  files:
    base/top.sls: |
      include: [no_such_top]
      base:
        '*': [main, 7, {unknown: 1}]
        'web*': [{ignore_missing: true}, 'nothing.*']
      bare: {'*': [main]}
    base/main.sls: '{1: a, a: 1}'
  options: {pillar_roots: {base: [$DIR/base], bare: []}}
a wildcard that matches nothing:
  files: {base/main.sls: 'include: [nothing.*]'}
  fails: true
an environment named for a branch:
  files: {feature/x/top.sls: 'feature/x: {"*": [a]}', feature/x/a.sls: 'a: 1'}
  options: {pillar_roots: {__env__: [$DIR/__env__]}}
  request: {pillarenv: feature/x}
