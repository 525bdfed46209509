echo:
  salt.function:
    - name: test.echo
    - tgt: web1
    - arg: [played]
