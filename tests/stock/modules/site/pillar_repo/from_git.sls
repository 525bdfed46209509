from_git: {{ grains.id }}
