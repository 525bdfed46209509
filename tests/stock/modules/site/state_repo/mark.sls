mark:
  file.managed:
    - name: {{ opts.root_dir }}/marked
    - contents: '{{ pillar.word | json }}'
