mined: {{ salt.saltutil.runner('mine.get', tgt='web*', fun='test.echo') | json }}
mined_here: {{ salt['mine.get']('web*', 'test.echo') | json }}
