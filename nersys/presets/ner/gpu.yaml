# The full-size recipe, which is what the defaults in config/schema.py are. The student is a whole encoder, for a T4.
resources:
  device: cuda
train:
  min_steps: 500
student:
  min_steps: 500
