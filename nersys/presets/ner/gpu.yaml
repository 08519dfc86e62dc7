# The full-size teachers, which is what the defaults in ner/config.py are, and the small student of cpu.yaml.
resources:
  device: cuda
train:
  min_steps: 500
student: cpu
