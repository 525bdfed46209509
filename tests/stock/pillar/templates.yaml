# Trees with Jinja, in the form of trees.yaml.

python's spelling:
  files:
    base/main.sls: |
      scalars: "{{ true }} {{ False }} {{ none }} {{ 1.0 }} {{ 7 / 2 }} {{ 7 // 2 }} {{ -7 % 3 }} {{ 2 ** 10 }}"
      null_is_text: {{ None }}
      list: {{ grains.ipv4 }}
      dict: {{ grains.nested }}
      text: |
        {{ [1, 'a', none, true, 1.5, "it's", 'q"q', {'k': []}] }} {{ (1, 2) }} {{ (1,) }}
        {{ 'x' ~ [1, 'a'] ~ true }} {{ [1, 2] + [3] }} {{ [1, 2, 3][1:] }} {{ 'žluť'[::-1] }} {{ ['ž\t'] }}
        {{ 'a' if false }}|{{ grains.nested | string }}

grains:
  files:
    base/top.sls: |
      {{ saltenv }}:
        '*':
          - main
          {% if grains['os'] == 'Debian' %}- os.{{ grains.os | lower }}{% endif %}
    base/os/debian.sls: |
      place: [{{ sls }}, {{ slspath }}, {{ tpldir }}, {{ tplfile }}, {{ tpldot }}, {{ sls_path }}, {{ saltenv }}]
    base/main.sls: |
      id: {{ grains.id }} {{ grains['id'].split('b')[0] }} {{ opts.id }} {{ opts.get('id') }}
      get:
        - {{ grains.get('os') }} {{ grains.get('nope', 'fallback') }} {{ grains.get('nope') }}
        - {{ salt['grains.get']('nested:rack:row') }} {{ salt.grains.get('nested:disks:1') }}
        - "{{ salt['grains.get']('nope') }}|{{ salt['grains.get']('nope', default=3) }}"
        - {{ salt['grains.get']('nested/rack/row', 0, '/') }} {{ salt['grains.get']('ipv4:-1') }}
        - {{ salt['pillar.get']('a:b', 'none yet') }} {{ pillar.get('a', 'empty') }} {{ salt.grains.has_value('os') }}
      tests: {{ ['os' in grains, grains.nope is defined, grains.ipv4 is list, grains.os is string, grains.nested is mapping] }}
      more: {{ [grains.os is sequence, none is iterable, 3 is iterable, grains.num_cpus is number, 4 is divisibleby 2] }}
      special: [{{ grains.mac }}, "{{ grains.ipv6[0] }}", {{ grains.cpu_model | json }}]
      cpu: {{ grains.cpu_model }}
      kernel: {{ grains.kernelversion | yaml_dquote }}
      motd: {{ grains.motd | json }}
      motd_again: {{ grains.motd | yaml }}
      tags: {{ grains.tags.split(',') | tojson }}
      {% macro entry(name) -%}
      {{ name }}: {a: 1, b: [2, 3]}
      {%- endmacro %}
      {{ entry('by_macro') }}
      {% for key, value in grains.nested.rack.items() | sort %}
      rack_{{ key }}: {{ value }} {{ loop.index }} {{ loop.last }}
      {% endfor %}
      everything: {{ grains | json }}

filter_by:
  files:
    base/main.sls: |
      {% set table = {'common': {'a': 1, 'm': {'x': 1}}, 'Deb*': {'b': 2, 'm': {'y': 2}}, 'default': {'c': 3}} %}
      plain: {{ salt['grains.filter_by'](table) | json }}
      base: {{ salt['grains.filter_by'](table, base='common', merge={'m': {'z': 3}}) | json }}
      default: {{ salt.grains.filter_by(table, grain='id') | json }}
      named_default: {{ salt.grains.filter_by(table, 'nope', default='common', merge=salt['pillar.get']('x')) | json }}
      nothing: {{ salt.grains.filter_by({'x': 1}) | json }}
      of_list: {{ salt.grains.filter_by({'10.*': 'lan', '127.*': 'local'}, 'ipv4') }}
      of_number: {{ salt.grains.filter_by({4: 'four'}, 'num_cpus') }}

imports:
  files:
    base/top.sls: 'base: {"*": [app]}'
    base/app/init.sls: |
      {%- from tpldir ~ '/map.jinja' import app with context %}
      {%- import './macros.jinja' as macros %}
      {%- import_json 'app/data.json' as data %}
      {%- import_text 'app/key.pem' as key %}
      {%- load_yaml as inline %}
      os: {{ grains.os }}
      list: [1, 2]
      {%- endload %}
      include:
        - app.part:
            defaults: {size: {{ grains.num_cpus * 2 }}, note: {{ grains.cpu_model | json }} }
            key: part
      app: {{ app | yaml }}
      data: {{ data | json }}
      inline: {{ inline }}
      greeting: {{ macros.greet('you') }}
      key: |
        {{ key | indent(2) }}
      {% include 'app/snippet.sls' %}
      {% include 'app/nothing.sls' ignore missing %}
      raw: "{% raw %}{{ a }} {% import_yaml 'x' as y %}{% endraw %}" {# {% load_yaml as z %} #}
    base/app/map.jinja: |
      {% import_yaml 'app/defaults.yaml' as defaults %}
      {% set app = salt['grains.filter_by']({'Debian': {'pkg': 'app-deb'}}, merge=defaults) %}
      {% do app.update({'updated': true}) %}
      {% do app.ports.append(443) %}
    base/app/defaults.yaml: "ports: [80]\nhost: {{ grains.id }}\n"
    base/app/macros.jinja: '{% macro greet(who, how="hello") %}{{ how }} {{ who }}{% endmacro %}'
    base/app/data.json: '{"b": 1e3, "a": ["yes", null]}'
    base/app/key.pem: "-----BEGIN-----\nabc\n-----END-----\n"
    base/app/snippet.sls: 'snippet: {{ inline.os }}'
    base/app/part.sls: "size: {{ size }}\nnote: {{ note }}\n"

filters:
  files:
    base/main.sls: |
      {% set data = {'b': [1, {'y': none, 'x': 'a b'}], 'a': {'c': 'yes', 'd': {}, 'e': '1', 'f': 1.5}} %}
      {% set people = [{'name': 'b', 'age': 2}, {'name': 'A', 'age': 1}] %}
      {% set list = [] %}{% set total = namespace(n=0) %}
      {% for n in range(6) if n is odd %}{% if n > 3 %}{% break %}{% endif %}
      {% do list.append(n) %}{% set total.n = total.n + n %}{% endfor %}
      {% do list.extend([9]) %}{% set other = {} %}{% do other.setdefault('k', []).append(1) %}
      {% do other.update(z=1, y=2) %}
      changed: {{ [list, total.n, other.pop('z'), other] | json }}
      {% set sum = list + [0] %}{% set part = list[1:] %}{% do list.append(5) %}{% do sum.append(6) %}
      {% set unknown = grains.nope %}{% set pair = 1, 2 %}
      copies: {{ [sum, part, unknown is defined, pair[1]] | json }}
      as_text: |
        {{ data | json }} {{ data | tojson }} {{ data | yaml }} {{ "<ž'>" | tojson }}
        {{ data | yaml(False) | indent(2) }}
        {{ data | json(indent=2) | indent(2) }}
        {{ 'a"b' | yaml_dquote }} {{ "it's" | yaml_squote }} {{ none | yaml_encode }} {{ 'x' | yaml_encode }}
      strings:
        - {{ ' a b ' | trim | upper | replace('A', 'x') }} {{ 'ab cd' | title }} {{ 'aB' | capitalize }}
        - {{ '%s-%03d' | format('a', 7) }} {{ '{}.{:>3}'.format('a', 'b') }} {{ 'a-b'.replace('-', '_') }}
        - {{ 'abc'.startswith('a') }} {{ '-'.join(['a', 'b']) }} {{ 'abc' | length }} {{ 'abc' | reverse }}
        - {{ 'web12' | regex_replace('([a-z]+)(\\d+)', '\\2-\\1') }} {{ ('web12' | regex_search('(\\d+)'))[0] }}
        - {{ 'web12' | regex_match('(\\d+)') }} {{ 'a' | base64_encode }} {{ 'a' | md5 }} {{ 'a' | sha256 }}
        - {{ nope | default('d') }} {{ '' | default('e', true) }} {{ data | traverse('a:c', 'no') }}x
      numbers: {{ ['12' | int, 'x' | int, '1.9' | int, 'ff' | int(0, 16), '1.5' | float, 2.5 | round, -1 | abs] }}
      corners:
        - {{ [' 12 ' | int, 'x' | float, 2 | float, ['a', 'B'] | max, ['a', 'B'] | min] | json }}
        - {{ ["it's a-b c_d".title(), 'a.b.c'.rsplit('.', 1), 'web1' is match('web')] | json }}
        - {{ ['a\n\nb\n' | indent(2), 'a\n\nb' | indent(1, true, true), 'grains.get' in salt, 'id' in opts] | json }}
      bools: {{ ['Yes' | to_bool, 'no' | to_bool, 1 | to_bool, [] | to_bool, [] | is_list] }}
      lists:
        - {{ ['b', 'A', 'a', 'b'] | unique }}
        - {{ ['b', 'A', 'c'] | sort }}
        - {{ people | map(attribute='name') | list }}
        - {{ people | selectattr('age', 'gt', 1) | map(attribute='name') | join(',') }}
        - {{ people | sort(attribute='age') | first }}
        - {{ [[1, 2] | union([2, 3]), [1, 2] | intersect([2]), [1, 2] | difference([2])] }}
        - {{ [[3, 1] | min, [3, 1] | max, [3, 1] | sum, [3, 1] | last, data.keys() | list] }}
        - {{ data.a | dictsort | map('first') | list }}
        - {{ 'a: [1]' | load_yaml }}

trimmed blocks:
  files:
    base/main.sls: |
      text: |
        {% for n in [1, 2] %}
        line {{ n }}
        {% endfor %}
  options: {jinja_sls_env: {trim_blocks: true, lstrip_blocks: true}}

an undefined variable:
  files: {base/main.sls: 'a: {{ grains.nope }}'}
  fails: true
an undefined variable in a condition:
  files: {base/main.sls: '{% if nope %}a: 1{% endif %}'}
  fails: true
an undefined variable in a filter:
  files: {base/main.sls: 'a: {{ [nope] | json }}'}
  fails: true
a missing template:
  files: {base/main.sls: '{% include "nowhere" %}'}
  fails: true

imports are without context unless they say so:
  files:
    base/top.sls: 'base: {"*": [shop.main]}'
    base/shop/main.sls: |
      {% set own = 1 %}
      {% from 'db/map.jinja' import db, sees_own %}
      {% import 'db/place' as with_it with context %}
      {% import 'db/map.jinja' as again %}{% do again.db.update(shared=true) %}
      db: {{ db | json }}
      seen: [{{ sees_own }}, {{ tpldir }}, {{ again._private is defined }}, {{ again.helper is defined }}]
      with_context: {{ with_it }}
      included: {% include 'db/place' %}
      without_context: {% include 'db/place' without context %}
      first_found: {% include ['db/nothing', 'shop/../db/place'] %}
    base/shop/defaults.yaml: 'from: shop'
    base/db/defaults.yaml: 'from: db'
    base/db/place: '{{ tpldir }} {{ tplfile }} {{ slspath }} {{ own is defined }}'
    base/db/map.jinja: |
      {% import_yaml tpldir ~ '/defaults.yaml' as db %}{% import './place' as helper %}
      {% set sees_own = own is defined %}{% set _private = 1 %}

templates that extend others:
  files:
    base/main.sls: |
      {% extends 'layout' %}{% set size = 2 %}
      {% block body %}{{ super() }}
      child: {{ size }}{% endblock %}
    base/layout: |
      size: {{ size }}
      {% block body %}parent: 1{% endblock %}
      {% for n in [1] %}{% block item scoped %}n: {{ n }}{% endblock item %}{% endfor %}

what one file does to a grain, the next one sees:
  files:
    base/top.sls: 'base: {"*": [first, second]}'
    base/first.sls: "{% do grains.ipv4.append('x') %}first: 1"
    base/second.sls: "own: {{ grains.ipv4 }}\nof_functions: {{ salt['grains.get']('ipv4') }}"

grains that look like syntax and are harmless:
  files:
    base/main.sls: |
      kernel: {{ grains.kernelversion }}
      noted: {{ grains.os }} {{ grains.kernelversion }}  # a comment
      quoted: "{{ grains.kernelversion }}"
      joined: [{{ grains.tags.split(',') | join(', ') }}]
      {{ 'formatted: [%s, 1]' % grains.tags[0] }}
      {% set d = {'include': grains.cpu_model} %}
      include: []
      cpu: {{ d.include }}
      motd: |
        {{ grains.motd | indent(2) }}
      single: {{ grains.motd | yaml_squote }}
      long: {{ [grains.cpu_model * 3, grains.motd * 9] | yaml }}
      block:
        {{ {'a': grains.cpu_model * 3, 'b': [grains.motd]} | yaml(false) | indent(2) }}

defaults that set a file's place:
  files:
    base/main.sls: 'include: [{part: {defaults: {tpldir: there, m: {b: 1, a: 2} } } }]'
    base/part.sls: "place: {{ tpldir }}\nordered: '{{ m | yaml }}'"

json from a template:
  files:
    base/main.sls: |
      #!jinja|json
      {"os": "{{ grains.os }}", "motd": {{ grains.motd | json }} }

a header with settings:
  files:
    base/top.sls: 'base: {"*": [main, after_pipe, malformed]}'
    base/main.sls: |
      #jinja2: {"trim_blocks": true, "lstrip_blocks": true, "variable_start_string": "<<", "variable_end_string": ">>"}
      text: |
        {% for n in [1, 2] %}
        {{ kept }} << n >>
        {% endfor %}
    base/after_pipe.sls: |
      #!jinja|yaml
      #jinja2: {"keep_trailing_newline": true}
      kept: |+
        a
    base/malformed.sls: "#jinja2: trim_blocks: True\nmalformed: 1"

other delimiters:
  files:
    base/top.sls: 'base: {"*": [{{ "main" }}]}'
    base/main.sls: "<% set a = 1 %>a: '{{ a }} {% b %}'"
  options: {jinja_sls_env: {block_start_string: '<%', block_end_string: '%>', line_statement_prefix: null}}

undefined values that are allowed:
  files: {base/main.sls: "a: '{{ nope }}{{ grains.nope }}{% if nope %}x{% endif %}{{ nope | length }}'"}
  options: {allow_undefined: true}
an attribute of an allowed undefined value:
  files: {base/main.sls: 'a: {{ nope.a }}'}
  options: {allow_undefined: true}
  fails: true
a missing pillar key that raises:
  files: {base/main.sls: "a: {{ salt['pillar.get']('a') }}"}
  options: {pillar_raise_on_missing: true}
  fails: true
