doubled: {{ salt['shop.double'](1) }}
kept: &kept hidden
app:
  role: {{ grains.role }}
  admin: false
user: {name: "{{ grains.owner | default('') }}"}
motd: {{ grains.motd | default('') | json }}
