stacked: {{ minion_id }} after {{ pillar.doubled }}
