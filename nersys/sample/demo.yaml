# Over the quick preset: the sample is small, so each stage makes more passes.
data:
  shard_titles: 1024
pretrain:
  dapt: {epochs: 1}
  tapt: {epochs: 1}
train:
  epochs: 4
student:
  epochs: 4
