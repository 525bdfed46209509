base:
  '*': [from_git]
