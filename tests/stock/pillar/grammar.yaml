# The rules of generator.rs. Choices are parted by lines and by ` ¦ `, `↵` is a line end
# and `∅` is nothing.

Any: $Str ¦ $Int ¦ $Float ¦ $List ¦ $Dict ¦ $Tuple ¦ $Bool ¦ none ¦ $Scalar ¦ $odd
odd: |
  nope ¦ (1 if false) ¦ range(3) ¦ range(0) ¦ {'a': 1}.keys() ¦ {'a': 1}.values() ¦ {'a': 1}.items()
  ([1, 2] | select) ¦ ([] | map('string')) ¦ ('<a b>' | safe) ¦ ('ab' | json) ¦ odict(b=1, a=2)
Scalar: $Str ¦ $Int ¦ $Float ¦ $Bool ¦ none
Bool: true ¦ false
Small: 0 ¦ 1 ¦ 2 ¦ 3 ¦ 5 ¦ 8 ¦ (-1) ¦ (-2)
Int: $Small ¦ $Small ¦ 7 ¦ 10 ¦ 25 ¦ 65 ¦ 255 ¦ 1000 ¦ (-35) ¦ 1024
Big: $Int ¦ 1234567 ¦ 4294967296 ¦ 9007199254740993 ¦ (-9223372036854775809)
Float: 0.0 ¦ (-0.0) ¦ 0.5 ¦ 1.0 ¦ 1.5 ¦ 2.5 ¦ 2.675 ¦ (-3.75) ¦ 0.1 ¦ 1e16 ¦ 1.5e-7 ¦ 123456.789 ¦ 1e22 ¦ 0.0001
Number: $Int ¦ $Big ¦ $Float ¦ $Float ¦ $Bool
Word: |
  'a' ¦ 'b' ¦ 'A' ¦ '' ¦ ' ' ¦ '.' ¦ 'ab' ¦ ',' ¦ 'ž' ¦ 'l' ¦ '0' ¦ 'web'
Numeric: |
  '12' ¦ ' -7 ' ¦ '1.9' ¦ '1e3' ¦ '0x1f' ¦ '0b11' ¦ '017' ¦ '1_000' ¦ '1__0' ¦ '+3' ¦ '.5' ¦ 'ff' ¦ '1.' ¦ '--1'
Str: |
  $Word ¦ $Numeric ¦ 'web1.example.org' ¦ 'Hello wORLD' ¦ "it's a-b c_d" ¦ 'a,b,,c' ¦ '  a  b\t' ¦ 'aaa'
  'one\ntwo\n\nthree\n' ¦ 'a\r\nb\x0bc' ¦ 'Žluť kůň 🦀' ¦ '<b class="x">A & b</b>' ¦ 'say "hi"\\' ¦ $yaml
  grains.cpu_model ¦ grains.motd ¦ grains.kernelversion ¦ grains.mac ¦ 'Title Case' ¦ 'UP 1' ¦ '\x00\x7f\xa0\u2028'
yaml: |
  'yes' ¦ 'null' ¦ '~' ¦ '12:30' ¦ '2024-02-29' ¦ '- a' ¦ 'a: b' ¦ 'a #b' ¦ 'a:b' ¦ '?a' ¦ '-' ¦ '1.5e+3' ¦ '09'
  '---' ¦ '*a' ¦ 'a\n b' ¦ '\na' ¦ '=' ¦ ('word ' * 30 ~ 'end') ¦ ("it's  so " * 14) ¦ ('tab\t and  more ' * 9)
List: |
  [] ¦ $Ints ¦ $Strs ¦ $Strs ¦ $Records ¦ [$Scalar, $Scalar] ¦ [$Ints, $Ints] ¦ [('b', 1), ('a', 2)]
Ints: '[3, 1, 2] ¦ [1, 1.0, true, 2] ¦ [$Int] ¦ [$Int, $Number, $Int, $Int, $Int]'
Strs: "['b', 'A', 'a', 'B', 'b'] ¦ [$Str] ¦ [$Word, $Str, $Word]"
Records: |
  [{'n': 'b', 'v': 2}, {'n': 'A', 'v': 1}, {'n': 'a', 'v': 2}] ¦ [{'n': $Word, 'v': [$Int]}, {'n': $Word}]
Field: "'n' ¦ 'v' ¦ 'v.0' ¦ 'x' ¦ 0"
Tuple: () ¦ (1,) ¦ ('a', 'b') ¦ ($Scalar, $Scalar)
Seq: $List ¦ $List ¦ $Tuple ¦ $Str
Dict: |
  dict() ¦ {'b': 1, 'A': 2, 'a': 0} ¦ {'z': 1, 'a': 2, 3: 'x'} ¦ {2: $Scalar, 1: $Scalar} ¦ {$Scalar: $Str}
  {'a': {'b': $List, 'c': {'d': $Str} }, 'items': $Scalar} ¦ {'a': $Str, 'b': $Strs, 'c': dict()}
Data: |
  $Scalar ¦ $List ¦ $Dict ¦ $Dict ¦ [$Dict, $List, $Str] ¦ dict(k=$Dict, l=[$Dict, [$Strs]], t=$Tuple)
Key: "'a' ¦ 'b' ¦ 'x' ¦ 1 ¦ 1.0 ¦ true ¦ 'items'"
Bound: $Small ¦ $Small ¦ none ¦ 99 ¦ (-99)
Address: |
  '10.1.2.3' ¦ '8.8.8.8/24' ¦ '127.0.0.1' ¦ '192.168.0.1/255.255.0.0' ¦ '1.2.3.4/0.0.0.255' ¦ '01.2.3.4'
  '224.0.0.1' ¦ '169.254.1.1' ¦ '::1' ¦ '::1/64' ¦ 'FE80:0::1' ¦ '2001:db8:0:0:1:0:0:1/64' ¦ '2a00::1' ¦ '::'
  '1:0:2:3:4:5:6:7' ¦ 'fec0::1' ¦ '4000::1' ¦ 'host' ¦ '1.2.3.4/33' ¦ '240.0.0.1' ¦ '100.64.0.1'
Addresses: |
  $Address ¦ $Address ¦ [$Address, $Address, $Address]
scope: "none ¦ 'private' ¦ 'public' ¦ 'lo' ¦ 'll, private' ¦ 'multicast' ¦ 'reserved' ¦ 'sl' ¦ 'unspecified'"
Regex: |
  '(.*)' ¦ 'a*' ¦ '|a' ¦ 'a*?' ¦ '(a)|(b)' ¦ '\\d+' ¦ '^(\\w+)' ¦ '(?P<n>[a-z])\\b' ¦ '\\s*\x24' ¦ '(' ¦ '[.,]'
replacement: "'-' ¦ '' ¦ '<\\\\1>' ¦ '\\\\g<0>\\\\n' ¦ '\\\\g<n>' ¦ '\\\\.\\\\\\\\' ¦ '\\\\q'"
flags: |-
  ∅ ¦ - ¦ + ¦ 0 ¦ 0 ¦ +0 ¦ -0
width: |-
  ∅ ¦ 1 ¦ 6 ¦ 11
digits: |-
  ∅ ¦ .0 ¦ .2 ¦ .10
align: |-
  ∅ ¦ < ¦ > ¦ ^ ¦ *^ ¦ = ¦ 0 ¦ + ¦ _>+
integer: d ¦ x ¦ X ¦ o
float: f ¦ e ¦ g ¦ G ¦ E
compare: |
  == ¦ != ¦ < ¦ <= ¦ > ¦ >=
arithmetic: |
  + ¦ - ¦ * ¦ / ¦ // ¦ %
unordered: "| list | map('string') | sort(case_sensitive=true)"
sign: |-
  ∅ ¦ - ¦ +
gap: |-
  ∅ ¦ ↵ ¦ ↵  ¦   ↵↵

filters: |
  $Any ¦ [$Any] ¦ dict(k=$Any) ¦ $Data ¦ $Any | string ¦ $Any | safe ¦ $Any | e ¦ $Any | forceescape
  $Number | abs ¦ $Any | attr('upper') is defined ¦ $Seq | batch($Small) | list
  $Seq | batch(3, $Scalar) | list ¦ $Str | capitalize ¦ $Str | center($Int) ¦ $Any | count ¦ $Any | length
  $Any | default($Scalar) ¦ $Any | d('x', true) ¦ $Dict | dictsort ¦ $Dict | dictsort($Bool, 'value', $Bool)
  $Big | filesizeformat ¦ $Number | filesizeformat(true) ¦ $Any | first ¦ $Any | last ¦ $Any | float
  $Numeric | float(default=$Scalar) ¦ '%s and %r' | format($Any, $Scalar) ¦ '%(a)s' | format(a=$Any)
  $Records | groupby($Field) | map('list') | list ¦ $Records | groupby('n', case_sensitive=$Bool) | string
  $Records | groupby('v', default=0) | map(attribute='grouper') | list ¦ $Str | indent
  $Str | indent($Small, $Bool, $Bool) ¦ $Str | indent($Word) ¦ $Any | int ¦ $Numeric | int
  $Numeric | int($Scalar, 16) ¦ $Numeric | int(base=$Small) ¦ $Dict | items | list ¦ $Any | join
  $Seq | join($Word) ¦ $Records | join(',', attribute=$Field) ¦ $Any | list ¦ $Str | lower ¦ $Str | upper
  $Seq | map('upper') | list ¦ $Records | map(attribute=$Field, default=$Scalar) | list
  $Strs | map('replace', $Word, $Word) | join ¦ $Any | max ¦ $Seq | min ¦ $Data | pprint ¦ $Data | python
  $Any | select | list ¦ $Seq | reject('string') | list ¦ $Ints | select('>', $Number) | list
  $Records | selectattr($Field) | list ¦ $Records | rejectattr($Field, 'in', $Seq) | list
  $Records | selectattr($Field, 'defined') | first ¦ $Str | replace($Word, $Word)
  $Str | replace($Word, $Word, $Small) ¦ $Any | reverse | list ¦ $Number | round ¦ $Number | round($Small)
  $Number | round($Small, 'ceil') ¦ $Float | round($Small, 'floor') ¦ $Float | round(none)
  $Seq | slice($Small) | list ¦ $Seq | slice(3, $Scalar) | list ¦ $Any | sort ¦ $Seq | sort($Bool, $Bool)
  $Records | sort(attribute='v,n', reverse=$Bool) ¦ $Str | striptags ¦ $Ints | sum ¦ $List | sum(start=[])
  $Records | sum($Field, $Int) ¦ $Str | title ¦ $Any | trim ¦ $Str | trim($Word) ¦ $Str | truncate($Int)
  $Str | truncate(8, $Bool, $Word, 1) ¦ $Any | urlencode ¦ $Str | wordcount ¦ $Str | wordwrap($Int)
  $Str | wordwrap($Small, $Bool, '|', false) ¦ $Dict | xmlattr ¦ $Data | tojson ¦ $Data | tojson($Small)
  $Data | json ¦ $Data | json($Bool, $Small) ¦ $Data | yaml ¦ $Data | yaml ¦ $Data | yaml(false) ¦ $Str | yaml
  $Data | yaml(false) ¦ $Data | yaml(none) ¦ [$yaml, $yaml, {$Str: $yaml}] | yaml($Bool) ¦ $Any | yaml_encode
  $Str | yaml_dquote ¦ $Str | yaml_squote ¦ $Dict | dict_to_sls_yaml_params ¦ $Data | json | load_json
  $Data | tojson | load_yaml ¦ $Numeric | load_json ¦ $Any | load_text ¦ $Any | to_bool ¦ $Any | is_list
  $Any | is_iter ¦ $Any | sequence ¦ $Any | skip ¦ $Ints | avg ¦ $List | unique | length
  $Seq | unique $unordered ¦ $Seq | union($Seq) $unordered ¦ $Seq | intersect($Seq) $unordered
  $Seq | difference($Seq) $unordered ¦ $List | symmetric_difference($List) ¦ [$List, $Any] | flatten
  [$List, [[none]]] | flatten($Small, $Bool) ¦ $Seq | zip($Seq) | list ¦ $Strs | sorted_ignorecase
  $Word | substring_in_list($Strs) ¦ $Numeric | to_num ¦ $Numeric | is_hex ¦ $Str | contains_whitespace
  $Str | method_call('split', $Word) ¦ $Data | traverse('a:b:0', $Scalar) ¦ $Data | traverse($Key)
  $Data | traverse('1') ¦ $Dict | set_dict_key_value('a:c:e', $Scalar)
  $Dict | update_dict_key_value('a:c', $Dict) ¦ $Dict | append_dict_key_value('a:b', $Scalar)
  $Dict | extend_dict_key_value('b', $List) ¦ $Str | quote ¦ $Str | uuid ¦ $Str | md5 ¦ $Str | sha1
  $Str | sha256 ¦ $Str | sha512 ¦ $Str | base64_encode ¦ $Str | base64_encode | base64_decode
  [$Scalar] | random ¦ $Str | regex_escape ¦ $Str | regex_search($Regex) ¦ $Str | regex_match($Regex, $Bool)
  $Str | regex_replace($Regex, $replacement) ¦ $Str | regex_replace($Regex, '-', multiline=true)
  $Addresses | ipv4($scope) ¦ $Addresses | ipv6($scope) ¦ $Addresses | ipaddr($scope) ¦ $Addresses | ipwrap
  $Addresses | ip_host ¦ $Address | is_ip($scope) ¦ $Address | is_ipv4 ¦ $Address | is_ipv6

tests: |
  $Any is boolean ¦ $Any is callable ¦ $Any is defined ¦ $Any is undefined ¦ $Any is escaped ¦ $Any is none
  $Any is false ¦ $Any is true ¦ $Any is float ¦ $Any is integer ¦ $Any is number ¦ $Any is string
  $Any is iterable ¦ $Any is sequence ¦ $Any is mapping ¦ $Any is list ¦ $Str is lower ¦ $Str is upper
  $Number is even ¦ $Number is not odd ¦ $Number is divisibleby($Number) ¦ $Any is eq($Any)
  $Any is equalto($Any) ¦ $Any is ne($Any) ¦ $Number is lt($Number) ¦ $Str is le($Str) ¦ $List is gt($List)
  $Number is ge($Number) ¦ $Scalar is in($Seq) ¦ $Any is sameas(none) ¦ $Any is sameas($Bool)
  $Str is match($Regex) ¦ $Word is filter ¦ $Word is test

operators: |
  $Any $compare $Any ¦ $Number $compare $Number $compare $Number ¦ $Seq $compare $Seq ¦ $Dict == $Dict
  $Number $arithmetic $Number ¦ $Number $arithmetic $Number $arithmetic $Number ¦ $Any $arithmetic $Scalar
  $Number ** $Small ¦ $Int ** $Float ¦ $Seq + $Seq ¦ $Seq * $Small ¦ $Small * $Seq ¦ $Any ~ $Any ¦ -$Number
  +$Any ¦ not $Any ¦ $Any and $Any ¦ $Any or $Any ¦ 1 if $Any else 0 ¦ $Any in $Any ¦ $Scalar not in $Seq
  $Seq[$Small] ¦ $Dict[$Key] ¦ $Any[$Any] is defined ¦ ($Any).a is defined ¦ ($Any).count is defined
  ($Str | json) + $Str ¦ '%s' % $Any ¦ '%s%%%s' % $Tuple
  '%(a)s' % $Dict ¦ '%$flags$width$digits$integer' % $Big ¦ '%$flags$width$digits$float' % $Number
  '%$flags$width$digits''s' % $Scalar ¦ '%#x %c %d' % ($Int, $Int, $Number) ¦ '%*d' % ($Small, $Int)
  range($Small) | list ¦ range($Int, $Small, $Small) | list ¦ dict($List) ¦ dict($Dict, a=$Scalar)

methods: |
  $Str.capitalize() ¦ $Str.casefold() ¦ $Str.lower() ¦ $Str.upper() ¦ $Str.swapcase() ¦ $Str.title()
  $Str.center($Int, $Word) ¦ $Str.ljust($Int) ¦ $Str.rjust($Int, $Word) ¦ $Str.zfill($Small)
  $Str.count($Word) ¦ $Str.count($Word, $Bound, $Bound) ¦ $Str.find($Word, $Bound) ¦ $Str.index($Word)
  $Str.rfind($Word, $Bound, $Bound) ¦ $Str.rindex($Word) ¦ $Str.startswith($Word, $Bound)
  $Str.endswith(($Word, $Word), $Bound, $Bound) ¦ $Str.expandtabs($Small) ¦ $Word.join($Strs)
  [$Str.isalnum(), $Str.isalpha(), $Str.isascii(), $Str.isdecimal(), $Str.isdigit(), $Str.isspace()]
  [$Str.islower(), $Str.isupper(), $Str.istitle(), $Str.isprintable()] ¦ $Str.isnumeric() ¦ $Str.isidentifier()
  $Str.strip() ¦ $Str.lstrip($Word) ¦ $Str.rstrip($Word) ¦ $Str.partition($Word) ¦ $Str.rpartition($Word)
  $Str.removeprefix($Word) ¦ $Str.removesuffix($Word) ¦ $Str.replace($Word, $Word, $Small) ¦ $Str.split()
  $Str.split($Word, $Small) ¦ $Str.split(maxsplit=$Small) ¦ $Str.rsplit($Word, $Small)
  $Str.rsplit(none, $Small) ¦ $Str.splitlines() ¦ $Str.splitlines($Bool) ¦ '{} {{}} {!r}'.format($Any, $Any)
  '{1}{0[0]}{k.a}'.format($Seq, $Any, k=$Dict) ¦ '{:$align$width$digits}'.format($Scalar)
  '{:$align$width$integer}'.format($Big) ¦ '{:$align$width$digits$float}'.format($Number)
  '{:,$digits} {:.1%}'.format($Number, $Number) ¦ '{:#_b} {:{}}'.format($Int, $Scalar, $Small)
  $Seq.count($Scalar) ¦ $List.index($Scalar) ¦ $Ints.index(1, $Small) ¦ $List.copy() ¦ $Dict.copy()
  $Dict.get($Key) ¦ $Dict.get($Any, $Scalar) ¦ $Dict.keys() ¦ $Dict.values() | list ¦ $Dict.items() | sort
  $Dict.fromkeys($Seq, $Scalar)

change: |
  append($Any) ¦ extend($Any) ¦ insert($Small, $Scalar) ¦ pop() ¦ pop($Small) ¦ remove($Scalar) ¦ reverse()
  sort() ¦ sort(reverse=$Bool) ¦ clear()
update: |
  update($Dict) ¦ update($List, b=$Scalar) ¦ pop($Key) ¦ pop($Key, $Scalar) ¦ popitem() ¦ clear()
  setdefault($Key, $Scalar)
loop: |
  index ¦ index0 ¦ revindex ¦ revindex0 ¦ first ¦ last ¦ length ¦ depth ¦ cycle(1, 2) ¦ changed(x)
  previtem | d('-') ¦ nextitem | d('-')
jump: |-
  ∅ ¦ {% break %} ¦ {% continue %} ¦ {% if x %}{% continue %}{% endif %} ¦ {% if loop.last %}{% break %}{% endif %}
step: |
  {{ a | d('-') }} ¦ {{ b | d('-') }} ¦ {% set a = $Small %} ¦ {% set b = a | d(9) %} ¦ {{ m() if m is defined }}
  {{ a | d('-') }} ¦ {% set a %}{{ b is defined }}{% endset %}
block: |
  $step ¦ {% if $Bool %}$step$step{% else %}$step{% endif %} ¦ {% for a in [4, 5] %}$step$step{% endfor %}
  {% for c in [4, 5] %}$step$step$step{% endfor %} ¦ {% with b = 6 %}$step$step{% endwith %}
  {% macro m(b=7) %}{{ a | d('-') }}{{ b }}{% set a = 8 %}{% endmacro %} ¦ {% filter upper %}$step{% endfilter %}
arguments: |-
  ∅ ¦ 1 ¦ 1, 2 ¦ 1, 2, 3 ¦ b=1 ¦ 1, a=2 ¦ c=3 ¦ *$Tuple ¦ **{'a':5}

statements: |
  {% set l = $List %}{% set same = l %}{{ l.$change }} {{ same }}
  {% set l = $Ints %}{{ l.$change }} {{ l.$change }} {{ l }} ¦ {% set l = $Strs %}{{ l.$change }} {{ l }}
  {% set d = $Dict %}{% set view = d.items() %}{{ d.$update }} {{ d }} {{ view | list }}
  {% set d = $Dict %}{{ d.$update }} {{ d.$update }} {{ d }}
  {% for x in $Any %}{{ x }}{{ loop.$loop }}$jump,{% else %}none{% endfor %}
  {% for x in $Seq if x %}{{ loop.$loop }}{{ loop.$loop }}$jump,{% else %}none{% endfor %}
  {% set s = $Seq %}{{ s[$Bound:$Bound] }} ¦ {% set s = $Seq %}{{ s[$Bound:$Bound:$Small] }}
  {% for x, y in $List %}{{ x }}{{ y }}{% endfor %} ¦ {% set x, y = $Any %}{{ x }}{{ y }}
  {% set g = $Seq | map('string') %}{{ g | first }}{{ g | list }}{{ g | list }}
  $block$block$block$block ¦ $block$block$block$block$block$block ¦ $block$block$block$step$step
  {% macro m(a, b=a) %}{{ a | d }}{{ b | d }}{% endmacro %}{{ m($arguments) }}
  {% macro m(a) %}{{ a | d }}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m($arguments) }}
  a$gap{%$sign if true $sign%}$gap{{$sign 1 -}}$gap{#$sign c $sign#}$gap{%$sign endif $sign%}$gap.
  a$gap{%$sign raw %}$gap{{ b }}$gap{%$sign endraw $sign%}$gap.
  {% set l = $List %}{{ {'a': l, 'b': [l, l]} | yaml($Bool) }}
  {% set a = $Dict %}{{ salt.slsutil.merge(a, $Dict, $strategy, merge_lists=$Bool) }} {{ a }}
  {% set a = $Dict %}{{ salt.slsutil.update(a, $Dict, $Bool, $Bool) }} {{ a }}
strategy: "'smart' ¦ 'recurse' ¦ 'overwrite' ¦ 'list' ¦ 'none'"
