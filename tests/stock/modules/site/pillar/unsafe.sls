role: {{ grains.role }}
