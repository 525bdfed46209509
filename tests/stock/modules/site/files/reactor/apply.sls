apply:
  local.state.apply:
    - tgt: {{ data.id }}
    - args:
      - mods: mark
      - pillar: {word: {{ data.data.word | json }}}
