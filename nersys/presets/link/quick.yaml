# Every stage on a small budget.
encoder:
  layers: 2
train:
  reader: &reader {type: shared, entity_layers: 1, text_tokens: 64, entity_tokens: 40}
  epochs: 1
  min_steps: 100
  batch_size: 32
  encoder_lr: 3e-4
  evaluations: 2
  attack: {type: none}
  kb_examples: 0
tune:
  trials: 3
  titles: 400
clean: 0.01
distill:
  teachers_per_title: 1
student:
  reader: *reader
  epochs: 2
  min_steps: 200
  batch_size: 32
  encoder_lr: 3e-4
  evaluations: 4
