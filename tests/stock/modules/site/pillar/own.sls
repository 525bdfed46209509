doubled: {{ salt['shop.double'](21) }}
