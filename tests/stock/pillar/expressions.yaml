# One template a line, with `↵` for a line end. The grains are those of pillar.rs.

options:
  nodegroups: {front: 'L@web1,web2'}
  site: {name: prague, racks: [1, 2]}
  unset: null
  timeout: 9

# These print what they print in Salt.
same: |
  {{ range is callable }} {{ 1 is callable }} {{ salt['status.time'] | default(none) is callable }}
  {{ '%02d' % 7 }} {{ 'a.b.c'.partition('.') }} {{ '7'.zfill(3) }} {{ [4, 5].index(5) }}
  {% set l = [3, 1, 2] %}{% do l.sort() %}{{ l }}
  {% set l = grains.nested.disks %}{% do l.append('sdc') %}{{ grains.nested.disks }}{% do l.pop() %}
  {% set self = 1 %}{{ self }}
  {{ {'z': 1, 'a': 2, 3: 'x'} | yaml }} {{ range(40) | list | yaml }} {{ 'a,b' | yaml }}
  {{ 'abc' | regex_replace('(.*)', '<\\1>') }} {{ 'web12' | regex_search('\\d+') }}
  {{ 1e16 }} {{ 1e15 }} {{ 0.00001 }} {{ 2 ** 100 }} {{ 1e308 * 10 }}
  {{ grains.ipv4 | ipv4('private') }} {{ grains.ipv6 | ipaddr }} {{ grains.ipv6 | ipwrap }}
  {{ grains.id | uuid }} {{ grains.cpu_model | quote }} {{ 'YW\nJj' | base64_decode }}
  {{ range(1, 100000) | random in range(1, 100000) }} {{ 'aa' | random }} {{ [] | random is defined }}
  {{ ['b', 'a', 'b'] | map('upper') | unique | sort }} {{ (2, 1, 2) | unique | sort }}
  {{ 'grains.get' in salt }} {{ salt['grains.get'] is defined }} {{ salt.match is defined }}
  {{ 'vault' in opts }} {{ 'site' in opts }} {{ 'unset' in opts }} {{ opts.vault is defined }}
  {{ opts.site.name }} {{ opts['timeout'] }} {{ opts.get('vault', 1) }} {{ opts.file_client }}
  {{ opts.nodegroups }} {{ opts.pillar_roots.keys() | list }} {{ opts.saltenv }} {{ opts is mapping }}
  {{ salt['config.get']('site:racks:1') }} {{ salt.config.get('nested/rack', delimiter='/') }}
  {{ salt.config.get('nope') }}|{{ salt.config.get('a:b', []) }} {{ salt.config.get('renderer') }}
  {{ salt.config.get('os', 1, omit_grains=true) }} {{ salt.config.get('site', merge='recurse') }}
  {{ salt.config.get('environment', 1) }} {{ salt.config.option('os') }} {{ salt.config.option('timeout', 1, omit_opts=true) }}
  {{ salt.config.merge('site') }} {{ salt.config.merge('nope', 2) }} {{ salt.config.backup_mode() }}
  {{ salt.config.manage_mode(644) }} {{ salt.config.valid_fileproto('salt://a') }}
  {{ salt.match.glob('web*', 'web1') }} {{ salt.match.pcre('d.1', 'db1') }} {{ salt.match.list(['a'], 'b') }}
  {{ salt.match.grain('os:deb*') }} {{ salt.match.grain_pcre('os|D.*', '|') }} {{ salt.match.pillar('a:b') }}
  {{ salt.match.compound('G@os:Debian and not S@10.0.0.0/8') }} {{ salt.match.compound('a and') }}
  {{ salt.match.ipcidr('10.0.0.0/8') }} {{ salt.match.ipcidr('nowhere') }} {{ salt.match.grain('os') }}
  {{ salt.match.filter_by({'db*': 1, 'N@front': {'a': 1} }, minion_id='web1', merge={'b': 2}) }}
  {{ salt.match.filter_by({'os:X': 1, 'default': 2}, 'grain') }} {{ salt.match.ifelse('G@os:X', 1, true, 2, 3) }}
  {{ salt.match.search_by({'a': ['G@os:Debian'], 'b': ['G@os:X']}) }} {{ salt.match.search_by({}) }}
  {{ salt.slsutil.merge_all([{'a': [1]}, {'a': [2], 'b': 1}], merge_lists=true) }}
  {{ salt.slsutil.boolstr(1) }} {{ salt.slsutil.boolstr([], 'on', 'off') }} {{ salt.slsutil.banner() }}
  {{ salt.slsutil.banner(40, ' *', '=', '/*', ' */', 'Title', 'some words ' * 6, true) }}
  {{ salt.slsutil.serialize('json', {'b': [1], 'a': 'ž'}) }} {{ salt.slsutil.serialize('json', [1], indent=1) }}
  {{ salt.slsutil.serialize('yaml', {'b': [1], 'a': {'c': 'yes'} }) }} {{ salt.slsutil.serialize('yaml', 'a') }}
  {{ salt.slsutil.serialize('yaml', odict(b=[1], a=none), default_flow_style=false) }}
  {{ salt.slsutil.deserialize('json', '[1]') }} {{ salt.hashutil.base64_b64decode('YQ==') }}
  {{ salt.hashutil.base64_b64encode('a') }} {{ salt.hashutil.md5_digest('a') }}
  {{ salt.hashutil.sha256_digest('a') }} {{ salt.hashutil.sha512_digest('a') }}
  {{ salt.defaults.merge({'a': {'b': 1} }, none) }} {{ salt.defaults.update({'n': {'l': [2]} }, {'l': [1]}) }}
  {% set a = [[1]] %}{% do salt.defaults.deepcopy(a)[0].append(2) %}{{ a }}
  {% set a = [1] %}{% do salt.pillar.get('x', a).append(2) %}{{ a }}
  {{ salt['log.debug']('a') }} {{ salt.log.info(1) }} {{ salt.test.echo('a') }} {{ salt.test.ping() }}
  {{ salt.grains.item('os', 'a:b') }} {{ salt.grains.ls()[:3] }} {{ salt.grains.equals('num_cpus', '4') }}
  {{ salt.grains.fetch('os') }} {{ salt.grains.items().os }} {{ salt.grains.has_value('nested:spare') }}
  {% set t = {'Debian': {'a': 1} } %}{% do salt.grains.filter_by(t, merge={'b': 2}) %}{{ t }}
  {{ salt.pillar.get('a', {'b': 1}, merge=true) }} {{ salt.pillar.item('a') }} {{ salt.pillar.raw() }}
  {{ salt.pillar.filter_by({'default': 1}, 'role') }} {{ pillar }} {{ salt.status.time('%Y') | length }}
  {% set n = namespace(a=1) %}{% for x in [1, 2] %}{% set n.a = n.a + x %}{% endfor %}{{ n.a }}
  {% set c = cycler(1, 2) %}{{ c.next() }}{{ c.current }}{{ c.next() }}{{ c.next() }}{{ c.reset() }}
  {% set j = joiner('|') %}{% for x in 'abc' %}{{ j() }}{{ x }}{% endfor %}
  {% for x in [1, [2, [3]]] recursive %}{{ loop(x) if x is list else x ~ loop.depth }}{% endfor %}
  {% macro m() %}<{{ caller(1) }}>{% endmacro %}{% call(x) m() %}{{ x }}{% endcall %}
  {% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(30) }}
  {% set l = [1] %}{% for x in l %}{% do l.append(2) if l | length < 3 %}{{ x }}{% endfor %}
  {% set l = [] %}{% for x in [1, 1, 2] if x not in l %}{% do l.append(x) %}{% endfor %}{{ l }}
  {% for key, rows in [{'a': 1}, {'a': 1}] | groupby('a') %}{{ key }}{{ rows }}{% endfor %}
  {% set x | upper %}a{% endset %}{{ x }} {% set (a, b), c = (1, 2), 3 %}{{ a, b, c }} {% print 1 %}
  {% load_yaml as d %}a: {{ grains.mac }}↵b: [1]{% endload %}{{ d }} {% profile as 'p' %}a{% endprofile %}
  {% load_json as d %}{"a": 1.10, "a": [1e2, -0, NaN, "\ud83e\udd80"]}{% endload %}{{ d }}
  {{ 'C:\\Program Files\OpenVPN\log\101' }} {{ 'a' "b" }} {{ 0x1F + 0o7 + 0b1 + 1_0 }} {{ [[1]].0.0 }}
  {{ 2 ** 3 ** 2 }} {{ -2 ** 2 }} {{ 1 + 2 | string | int }} {{ 1 ~ 2 * 3 }} {{ not 1 in [1] }}
  {% if false %}{{ 1 | nope }}{% endif %}{{ 1 | nope if false else 2 }}
  {% autoescape false %}<{{ '&' }}{% endautoescape %} {% block a %}b{% endblock %}

# These are errors in Salt too.
wrong: |
  {{ 1 < 'a' }}
  {{ [1, 'a'] | sort }}
  {{ {'a': 1, 2: 3} | json }}
  {{ [1] | select | length }}
  {{ 0644 }}
  {{ range(100001) }}
  {% macro m() %}{{ 1 | nope }}{% endmacro %}
  {% set d = {'a': 1} %}{% for key in d %}{% do d.update(b=1) %}{% endfor %}
  {% for x in [1] %}{% set loop = 1 %}{% endfor %}
  {% set a = 1 %}{% set a.b = 2 %}
  {% break %}
  {% macro m(a, a) %}{% endmacro %}
  {{ raise('stop') }}
  {{ opts.vault }}

# Salt prints something for these, and we cannot be sure of printing the same.
unsupported: |
  {{ 'x.y' in salt }}
  {{ salt['x.y'] is defined }}
  {{ salt.file.basename('a/b') }}
  {{ salt.match.compound('G@os:Debian N@nowhere') }}
  {{ opts.cachedir }}
  {{ opts | length }}
  {{ salt.config.get('redis.port') }}
  {{ 'a b' | urlize }}
  {{ 2 ** 200 }}
  {{ [1] | map('string') }}
  {{ (8, 1) | unique | list }}
  {{ 'a'.encode() }}
  {% set n = 2 %}{{ (-2) ** n }}
  {% autoescape true %}{{ '&' }}{% endautoescape %}
