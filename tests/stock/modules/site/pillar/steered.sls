doubled: {{ salt['shop.double'](1) }}
role: {{ grains.role }}
motd: {{ grains.motd | json }}
