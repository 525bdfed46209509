{% if data.data.word == 'hang' %}{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}{% endif %}
run:
  runner.shop.note:
    - args:
      - name: reacted
      - text: {{ data.data.word | json }}
