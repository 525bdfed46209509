site:
  file.recurse:
    - name: {{ opts.root_dir }}/www
    - source: salt://www
    - file_mode: keep
    - clean: true
motd:
  file.managed:
    - name: {{ opts.root_dir }}/motd
    - contents_pillar: secret
