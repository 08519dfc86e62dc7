# An hour on two cores at most, for 12,000 labelled mentions.
encoder:
  layers: 8
train:
  reader: {type: shared, layers: 3, entity_layers: 1, text_tokens: 64, entity_tokens: 40}
  epochs: 2
  min_steps: 150
  batch_size: 32
  encoder_lr: 2e-4
  evaluations: 2
  attack: {type: none}
  kb_examples: 0
tune:
  trials: 4
  titles: 500
distill:
  teachers_per_title: 2
  gold_weight: 0.85
student:
  reader: {type: shared, entity_layers: 1, text_tokens: 64, entity_tokens: 40}
  epochs: 3
  min_steps: 300
  batch_size: 32
  encoder_lr: 1e-4
  evaluations: 6
