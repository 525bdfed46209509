role: {{ grains.role | json }}
