# An hour on two cores at most, for 12,000 labelled mentions. The teachers share all but their last layer.
encoder:
  layers: 10
train:
  reader: {type: shared, frozen_layers: auto, entity_layers: 1, text_tokens: 48, entity_tokens: 40}
  epochs: 2
  min_steps: 100
  batch_size: 16
  encoder_lr: 2e-4
  evaluations: 4
  attack: {type: none}
  kb_examples: 0
tune:
  trials: 3
  titles: 300
clean: 0.01
distill:
  gold_weight: 0.9
student:
  reader: {type: shared, entity_layers: 1, text_tokens: 48, entity_tokens: 40}
  epochs: 2
  min_steps: 300
  batch_size: 16
  encoder_lr: 1e-4
  evaluations: 6
  kb_examples: 4000
