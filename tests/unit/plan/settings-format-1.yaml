format: 1
env:
  GOGC: '50'
