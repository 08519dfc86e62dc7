# The full-size recipe, which is what the defaults in linking/config.py are.
resources:
  device: cuda
train:
  min_steps: 300
student:
  min_steps: 300
