cpus: {{ grains.cpus | int }}
groups: [users, {{ grains.role }}]
