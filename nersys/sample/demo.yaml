# Over the quick preset: the sample is small, so pretraining sees all of it, and easy, so the teachers need few steps.
data:
  shard_titles: 1024
pretrain:
  dapt: {epochs: 1}
  tapt: {epochs: 1}
train:
  min_steps: 80
