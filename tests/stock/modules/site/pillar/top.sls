base:
  web1: [plain, secret, sealed, mined, own, scripted]
  'plain*': [plain]
  'own*': [plain, own]
  'odd*': [unsafe, own]
  'steered*': [steered]
  'counted*': [counted]
